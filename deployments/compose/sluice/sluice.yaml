# Both nodes read this. After an edit: docker compose kill -s HUP sluice-1 sluice-2
redis: "redis://:${REDIS_PASSWORD}@redis:6379"
log-format: json

users:
  - {name: prometheus, password: "${METRICS_PASSWORD}", metrics: true}

queues:
  - name: readings
    subscriptions: ["meters/+/reading"]
    partitions: 16
    key: topic[2]
    quota: 500MB
