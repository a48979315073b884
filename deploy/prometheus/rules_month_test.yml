# Alerts that take days to fire. The clock starts at 0, and the rules are evaluated twice an hour.
rule_files: [rules.yml]
evaluation_interval: 30m

tests:
  - name: old drills and restore tests alert, and a removed host stops alerting after a week
    interval: 30m
    input_series:
      - { series: 'autoops_drill_last_success_timestamp_seconds{instance="old", fault="fill_disk", scope="canary"}', values: 1x1500 }
      - { series: 'autoops_drill_last_success_timestamp_seconds{instance="old", fault="open_port", scope="canary"}', values: 1x1500 }
      - { series: 'autoops_restore_last_success_timestamp_seconds{instance="old", backup="site"}', values: 1x1500 }
      - { series: 'autoops_watching{instance="fresh"}', values: 1x1500 }
      - { series: 'autoops_drill_passed{instance="fresh", fault="fill_disk", scope="canary"}', values: 1x1500 }
      - { series: 'autoops_drill_last_success_timestamp_seconds{instance="fresh", fault="fill_disk", scope="canary"}', values: 1+1800x1500 }
      - { series: 'autoops_drill_last_success_timestamp_seconds{instance="fresh", fault="fill_disk", scope="host"}', values: 1x1500 }
      - { series: 'autoops_restore_last_success_timestamp_seconds{instance="fresh", backup="site"}', values: 1+1800x1500 }
      - { series: 'autoops_watching{instance="never"}', values: 1x1500 }
      - { series: 'autoops_restore_last_success_timestamp_seconds{instance="never", backup="site"}', values: 0x1500 }
      - { series: 'autoops_watching{instance="removed"}', values: 1 stale }
    promql_expr_test:
      - expr: &firing count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 6d
        exp_samples:
          - { value: 1, labels: '{alertname="AutoopsUnreachable", instance="removed"}' }
          - &undrilled { value: 1, labels: '{alertname="AutoopsNeverDrilled", instance="never"}' }
      - expr: *firing
        eval_time: 14d
        exp_samples:
          - *undrilled
          - &unrestored { value: 1, labels: '{alertname="AutoopsNeverRestored", instance="never"}' }
      - expr: *firing
        eval_time: 29d
        exp_samples:
          - *undrilled
          - *unrestored
          - &restore { value: 1, labels: '{alertname="AutoopsRestoreProofStale", instance="old"}' }
      - expr: *firing
        eval_time: 31d
        exp_samples:
          - *undrilled
          - *unrestored
          - *restore
          - { value: 1, labels: '{alertname="AutoopsDrillProofStale", instance="old"}' }
