# An OpenTelemetry Collector for Sluice. It needs only the core distribution:
#
#   OTLP_BACKEND=http://127.0.0.1:14318 otelcol --config deployments/otel-collector.yaml
#   OTEL_EXPORTER_OTLP_ENDPOINT=http://127.0.0.1:4318 sluice serve
#
# OTLP_BACKEND is whatever stores the telemetry and takes OTLP over HTTP.
# In a container, set OTLP_HOST=0.0.0.0 so that Sluice can reach the receiver.

receivers:
  otlp:
    protocols:
      grpc:
        endpoint: ${env:OTLP_HOST:-127.0.0.1}:4317
      http:
        endpoint: ${env:OTLP_HOST:-127.0.0.1}:4318

processors:
  memory_limiter:
    check_interval: 1s
    limit_mib: 400
  batch:
    # With thousands of queues, one export holds more points than a backend takes at once.
    send_batch_max_size: 8192

exporters:
  otlp_http:
    endpoint: ${env:OTLP_BACKEND}
  # A line for each batch. OTLP_VERBOSITY=detailed prints every span, point and record.
  debug:
    verbosity: ${env:OTLP_VERBOSITY:-basic}

service:
  pipelines:
    traces: &pipeline
      receivers: [otlp]
      processors: [memory_limiter, batch]
      exporters: [otlp_http, debug]
    metrics: *pipeline
    logs: *pipeline
