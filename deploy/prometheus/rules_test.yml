# The clock of these tests starts at 0. Each test queries all firing alerts, so that an unexpected
# alert also fails it.
rule_files: [rules.yml]
evaluation_interval: 1m

tests:
  - name: a healthy host raises nothing, nor does a repair in progress or a host without autoops
    interval: 1m
    input_series:
      - { series: 'up{job="autoops", instance="a"}', values: 1x60 }
      - { series: 'autoops_watching{job="autoops", instance="a"}', values: 1x20 0 1x38 }
      - { series: 'autoops_expiry_timestamp_seconds{job="autoops", instance="a"}', values: 660+60x60 }
      - { series: 'autoops_alerts_waiting{job="autoops", instance="a"}', values: 0x20 1x5 0x33 }
      - { series: 'autoops_drill_passed{job="autoops", instance="a", fault="fill_disk"}', values: 1x60 }
      - { series: 'autoops_recent_repairs{job="autoops", instance="a", result="done"}', values: 9x60 }
      - { series: 'autoops_recent_repairs{job="autoops", instance="a", result="withheld"}', values: 50x60 }
      - series: 'autoops_incident_start_timestamp_seconds{job="autoops", instance="a", severity="critical", state="verifying"}'
        values: 1x60
      - { series: 'up{job="node", instance="other"}', values: 0x60 }
    promql_expr_test:
      - { expr: 'count_over_time(ALERTS{alertstate="firing"}[1h])', eval_time: 1h, exp_samples: [] }

  - name: each cause of missing or stale metrics
    interval: 1m
    input_series:
      - { series: 'up{job="node", instance="dead-exporter"}', values: 1x5 0x120 }
      - { series: 'autoops_watching{job="node", instance="dead-exporter"}', values: 1x5 stale }
      - { series: 'up{job="node", instance="no-textfile"}', values: 1x125 }
      - { series: 'autoops_watching{job="node", instance="no-textfile"}', values: 1x5 stale }
      - { series: 'autoops_watching{job="agent", instance="stopped-sending"}', values: 1x5 }
      - { series: 'up{job="autoops", instance="wrong-token"}', values: 0x125 }
      - { series: 'up{job="autoops", instance="dead-daemon"}', values: 1x125 }
      - { series: 'autoops_watching{job="autoops", instance="dead-daemon"}', values: 1x5 0x120 }
      - { series: 'autoops_watching{job="node", instance="stale-textfile"}', values: 1x125 }
      - { series: 'autoops_expiry_timestamp_seconds{job="node", instance="stale-textfile"}', values: 660x125 }
      - { series: 'autoops_watching{job="node", instance="recovered"}', values: 1x5 stale _x5 1x115 }
    promql_expr_test:
      - expr: &firing count by (alertname, instance, severity) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples: &missing
          - { value: 1, labels: '{alertname="AutoopsUnreachable", instance="dead-exporter", severity="critical"}' }
          - { value: 1, labels: '{alertname="AutoopsUnreachable", instance="no-textfile", severity="critical"}' }
          - { value: 1, labels: '{alertname="AutoopsUnreachable", instance="stopped-sending", severity="critical"}' }
          - { value: 1, labels: '{alertname="AutoopsUnreachable", instance="wrong-token", severity="critical"}' }
          - { value: 1, labels: '{alertname="AutoopsNotWatching", instance="dead-daemon", severity="critical"}' }
          - { value: 1, labels: '{alertname="AutoopsMetricsStale", instance="stale-textfile", severity="critical"}' }
      - { expr: *firing, eval_time: 2h, exp_samples: *missing }

  - name: an incident alerts once it waits for an operator, with its own severity
    interval: 1m
    input_series:
      - series: 'autoops_incident_start_timestamp_seconds{instance="a", check="services", kind="crashed", severity="critical", state="awaiting_approval"}'
        values: 1x4 stale
      - series: 'autoops_incident_start_timestamp_seconds{instance="a", check="services", kind="crashed", severity="critical", state="escalated"}'
        values: _x5 1x30
      - series: 'autoops_incident_start_timestamp_seconds{instance="b", check="logs", kind="unknown", severity="unknown", state="escalated"}'
        values: 1x30
    alert_rule_test:
      - alertname: AutoopsNeedsPerson
        eval_time: 5m
        exp_alerts:
          - exp_labels: { instance: a, check: services, kind: crashed, severity: critical }
            exp_annotations:
              summary: "a needs an operator: crashed (services)"
              description: Run `autoops status` on the host for the subject, the evidence and the advice.
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - { value: 1, labels: '{alertname="AutoopsNeedsPerson", instance="a", severity="critical"}' }
          - { value: 1, labels: '{alertname="AutoopsBlind", instance="b", severity="warning"}' }

  - name: problems that open no incident
    interval: 1m
    input_series:
      - { series: 'autoops_cycle_overdue{instance="a", cycle="daily-ops"}', values: 1x30 }
      - { series: 'autoops_cycle_overdue{instance="a", cycle="infra"}', values: 0x30 }
      - { series: 'autoops_alerts_waiting{instance="b"}', values: 3x30 }
      - { series: 'autoops_recent_repairs{instance="c", result="done"}', values: 7x30 }
      - { series: 'autoops_recent_repairs{instance="c", result="failed"}', values: 3x30 }
      - { series: 'autoops_drill_passed{instance="d", fault="fill_disk", scope="canary"}', values: 0x30 }
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - { value: 1, labels: '{alertname="AutoopsCycleOverdue", instance="a", severity="warning"}' }
          - { value: 1, labels: '{alertname="AutoopsAlertsUndelivered", instance="b", severity="warning"}' }
          - { value: 1, labels: '{alertname="AutoopsRepairsOften", instance="c", severity="warning"}' }
          - { value: 1, labels: '{alertname="AutoopsDrillFailed", instance="d", severity="warning"}' }
