apiVersion: 1
providers:
  - name: fedskew
    type: file
    options: {path: /etc/grafana/provisioning/dashboards}
