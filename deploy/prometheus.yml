rule_files: [alerts.yml]
scrape_configs:
  - job_name: jcs
    scrape_interval: 15s
    authorization: {credentials_file: jcs-token}
    # One target is enough: each web process answers for the whole installation.
    static_configs: [{targets: ["127.0.0.1:8700"]}]
