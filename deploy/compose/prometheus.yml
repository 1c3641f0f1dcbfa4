rule_files: [alerts.yml]
scrape_configs:
  - job_name: stream-cssl
    scrape_interval: 30s
    authorization: {credentials_file: /run/secrets/token}
    static_configs:
      - targets: ["stream-cssl:8000"]
