apiVersion: 1
providers:
  - name: offrun
    type: file
    options:
      path: /etc/grafana/provisioning/dashboards
