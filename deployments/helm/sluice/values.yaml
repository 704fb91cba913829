image:
  # Where you pushed the image that deployments/Dockerfile builds.
  repository: sluice
  tag: latest
  pullPolicy: IfNotPresent
  pullSecrets: []

# embedded: one pod with a volume. redis: several pods, which form a cluster and keep nothing.
spool: embedded

# For the embedded spool. The volume outlives the release.
volume:
  size: 20Gi
  storageClass: ""

# For Redis.
replicas: 2
maxUnavailable: 1

# Every key of the secret becomes a variable, which config can use as ${NAME}.
# It needs SLUICE_ADMIN_PASSWORD and, for Redis, its URL in SLUICE_REDIS.
# Name a secret that exists, or give the values and the chart makes one.
existingSecret: ""
secrets: {}

# The config file: settings, tenants, users, queues, webhooks and bridges. A change restarts the pods.
config:
  log-format: json

# More variables, such as OTEL_EXPORTER_OTLP_ENDPOINT.
env: {}

tls:
  # A secret of type kubernetes.io/tls turns on MQTT over TLS and HTTPS. Renewals need no restart.
  secret: ""

# More files, such as authorities and JWT keys: each secret is mounted at /etc/sluice/secrets/NAME.
mountSecrets: []

service:
  type: ClusterIP
  # Any other type has only the TLS ports, unless this is set.
  plain: false
  annotations: {}

# For the Prometheus Operator and Grafana's sidecar.
monitoring:
  # Scrapes every pod, as the user with `metrics: true` whose name and password are in this secret of type kubernetes.io/basic-auth.
  secret: ""
  # What your Prometheus selects monitors and rules by.
  labels: {}
  # --set-file monitoring.alerts=deployments/monitoring/alerts.yaml
  alerts: ""
  # --set-file monitoring.dashboard=deployments/monitoring/dashboard.json
  dashboard: ""

resources:
  requests: {cpu: 500m, memory: 512Mi}

podAnnotations: {}
nodeSelector: {}
tolerations: []
affinity: {}
