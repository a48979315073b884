# An example. Scrape each host in one of the two ways; see docs/fleet.md.
global:
  scrape_interval: 30s
  evaluation_interval: 30s

rule_files:
  - rules.yml

alerting:
  alertmanagers:
    - static_configs:
        - targets: ["127.0.0.1:9093"]

scrape_configs:
  # Hosts whose node_exporter reads `[metrics] textfile`. Any job name works.
  - job_name: node
    static_configs:
      - targets: ["web-1.example.org:9100", "web-2.example.org:9100"]

  # Hosts that run the dashboard with `[web] listen`, and share a token. Under this job name, a
  # target that has never responded raises an alert too.
  - job_name: autoops
    authorization:
      credentials_file: autoops-token
    static_configs:
      - targets: ["10.0.0.5:8377", "10.0.0.6:8377"]
