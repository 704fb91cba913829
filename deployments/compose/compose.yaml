# Two Sluice nodes on a durable Redis, with their metrics and traces.
# docs/operations.md says how to make the .env file that holds the passwords.
# Nothing here uses TLS, so every port is published on loopback only.
name: sluice

x-node: &node
  build: {context: ../.., dockerfile: deployments/Dockerfile}
  restart: unless-stopped
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  stop_grace_period: 30s
  ulimits:
    nofile: 262144
  environment:
    SLUICE_CONFIG: /etc/sluice/sluice.yaml
    SLUICE_ADMIN_PASSWORD: ${ADMIN_PASSWORD:?set it in .env}
    METRICS_PASSWORD: ${METRICS_PASSWORD:?set it in .env}
    REDIS_PASSWORD: ${REDIS_PASSWORD:?set it in .env}
    OTEL_EXPORTER_OTLP_TRACES_ENDPOINT: http://collector:4318/v1/traces
    OTEL_TRACES_SAMPLER: parentbased_traceidratio
    OTEL_TRACES_SAMPLER_ARG: ${TRACE_RATIO:-0.01}
  volumes: ["./sluice:/etc/sluice:ro"]
  networks: [default, spool]
  depends_on:
    redis: {condition: service_healthy}

services:
  sluice-1:
    <<: *node
    hostname: sluice-1
    ports: ["127.0.0.1:1883:1883", "127.0.0.1:8080:8080"]

  sluice-2:
    <<: *node
    hostname: sluice-2
    ports: ["127.0.0.1:1884:1883", "127.0.0.1:8081:8080"]

  redis:
    image: redis:8.2
    restart: unless-stopped
    command:
      - redis-server
      - --appendonly
      - "yes"
      - --appendfsync
      - always
      - --save
      - ""
      - --maxmemory
      - ${REDIS_MEMORY:-1gb}
      - --maxmemory-policy
      - noeviction
      - --requirepass
      - ${REDIS_PASSWORD:?set it in .env}
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?set it in .env}
    healthcheck:
      test: [CMD-SHELL, redis-cli ping | grep -q PONG]
      interval: 2s
      start_period: 5m
    volumes: ["redis:/data"]
    networks: [spool]

  collector:
    image: otel/opentelemetry-collector:0.165.0
    restart: unless-stopped
    command: [--config, /etc/otel-collector.yaml]
    environment:
      OTLP_HOST: 0.0.0.0
      OTLP_BACKEND: http://jaeger:4318
    volumes: ["../otel-collector.yaml:/etc/otel-collector.yaml:ro"]

  # It keeps the newest traces in memory.
  jaeger:
    image: jaegertracing/jaeger:2.10.0
    restart: unless-stopped
    ports: ["127.0.0.1:16686:16686"]

  prometheus:
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    volumes:
      - ./prometheus.yaml:/etc/prometheus/prometheus.yml:ro
      - ../monitoring/alerts.yaml:/etc/prometheus/alerts.yaml:ro
      - prometheus:/prometheus
    secrets: [metrics-password]
    ports: ["127.0.0.1:9090:9090"]

  grafana:
    image: grafana/grafana:12.1.0
    restart: unless-stopped
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?set it in .env}
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/sluice.json
    volumes:
      - ./grafana-datasource.yaml:/etc/grafana/provisioning/datasources/sluice.yaml:ro
      - ../monitoring/dashboard.json:/etc/grafana/dashboards/sluice.json:ro
    ports: ["127.0.0.1:3000:3000"]

networks:
  # Only Redis and the nodes are on it, so the nodes' own link is too.
  spool: {internal: true}

volumes:
  redis:
  prometheus:

secrets:
  metrics-password: {environment: METRICS_PASSWORD}
