global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yaml]

scrape_configs:
  # Each node reports the queues that it owns, so all of them are scraped.
  - job_name: sluice
    basic_auth: {username: prometheus, password_file: /run/secrets/metrics-password}
    static_configs:
      - targets: ["sluice-1:8080", "sluice-2:8080"]
