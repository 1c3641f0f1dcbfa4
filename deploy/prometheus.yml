# Scrapes a daemon on this machine: prometheus --config.file=deploy/prometheus.yml --web.listen-address=127.0.0.1:9090
rule_files: [alerts.yml]
scrape_configs:
  - job_name: stream-cssl
    scrape_interval: 30s
    static_configs:
      - targets: ["127.0.0.1:8000"]
