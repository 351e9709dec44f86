global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: offrun
    # The name has one address for each server.
    dns_sd_configs:
      - names: [servers]
        type: A
        port: 8002
        refresh_interval: 5s
