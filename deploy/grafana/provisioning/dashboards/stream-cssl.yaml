apiVersion: 1
providers:
  - name: stream-cssl
    type: file
    options: {path: /etc/grafana/dashboards}
