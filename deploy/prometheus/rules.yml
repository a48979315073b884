# Test with: promtool test rules *_test.yml
groups:
  - name: autoops-presence
    rules:
      # Persists for a week after a host's own series ends. This detects a missing host whether its
      # exporter is down, its textfile is deleted, or it has stopped sending by remote write.
      - record: autoops:last_seen:timestamp_seconds
        expr: >
          timestamp(autoops_watching)
          or last_over_time(autoops:last_seen:timestamp_seconds[1h]) > time() - 7 * 86400

      - alert: AutoopsUnreachable
        expr: >
          (autoops:last_seen:timestamp_seconds or up{job="autoops"})
          unless on (job, instance) autoops_watching
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} provides no autoops metrics"
          description: >-
            The host or its exporter is down, the token is wrong, or the textfile is missing.
            If the host was decommissioned, silence this alert for a week.

      - alert: AutoopsNotWatching
        expr: autoops_watching == 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "autoops is not monitoring or repairing {{ $labels.instance }}"
          description: The exporter responds, but autoops has stopped. Run `autoops doctor` on the host.

      - alert: AutoopsMetricsStale
        expr: time() > autoops_expiry_timestamp_seconds
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "The autoops metrics of {{ $labels.instance }} are no longer refreshed"
          description: >-
            autoops has stopped, it cannot write its textfile, or the host's clock is behind.
            Run `autoops doctor` on the host, and read its log.

      - alert: AutoopsCycleOverdue
        expr: autoops_cycle_overdue{cycle=~"daily-ops|infra"} == 1
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "The {{ $labels.cycle }} cycle of {{ $labels.instance }} has missed two runs"
          description: Run `autoops doctor` on the host.

      - alert: AutoopsAlertsUndelivered
        expr: autoops_alerts_waiting > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} cannot deliver its own alerts"
          description: Run `autoops doctor --test-alert` on the host.

  # A successful repair raises no alert. An overdue or failed backup is an incident too.
  - name: autoops-incidents
    rules:
      - alert: AutoopsNeedsPerson
        expr: >
          min without (state) (
            autoops_incident_start_timestamp_seconds{
              state=~"escalated|awaiting_approval", severity!="unknown"
            }
          )
        for: 1m
        annotations:
          summary: "{{ $labels.instance }} needs an operator: {{ $labels.kind }} ({{ $labels.check }})"
          description: Run `autoops status` on the host for the subject, the evidence and the advice.

      - alert: AutoopsBlind
        expr: min without (state) (autoops_incident_start_timestamp_seconds{severity="unknown"})
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "The {{ $labels.check }} check of {{ $labels.instance }} has an UNKNOWN result"
          description: Run `autoops status` on the host for the reason.

      - alert: AutoopsRepairsOften
        expr: sum without (result) (autoops_recent_repairs{result=~"done|failed|uncertain"}) >= 10
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} needed {{ $value }} repairs in a day"
          description: The repairs may be hiding a cause. Run `autoops incidents` on the host.

  - name: autoops-proofs
    rules:
      - alert: AutoopsDrillFailed
        expr: autoops_drill_passed == 0
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} failed the drill {{ $labels.fault }} ({{ $labels.scope }})"
          description: Run `autoops scorecard` on the host for the reason.

      # One alert for each host. Only canary drills count: a host drill is often run only once.
      - alert: AutoopsDrillProofStale
        expr: >
          count without (fault) (
            time() - (autoops_drill_last_success_timestamp_seconds{scope="canary"} > 0) > 30 * 86400
          )
        labels:
          severity: warning
        annotations:
          summary: "Drills that have not passed on {{ $labels.instance }} for 30 days: {{ $value }}"
          description: Run `autoops drill` on the host, or set `scheduled = true` under [drills].

      - alert: AutoopsNeverDrilled
        expr: autoops_watching unless on (job, instance) autoops_drill_passed
        for: 1d
        labels:
          severity: info
        annotations:
          summary: "No drill has been run on {{ $labels.instance }}"
          description: Run `autoops drill` on the host, or set `scheduled = true` under [drills].

      # Restore tests run weekly.
      - alert: AutoopsRestoreProofStale
        expr: time() - (autoops_restore_last_success_timestamp_seconds > 0) > 15 * 86400
        labels:
          severity: warning
        annotations:
          summary: "The backup {{ $labels.backup }} of {{ $labels.instance }} has not passed a restore test for 15 days"
          description: Run `autoops backup --trial` on the host.

      - alert: AutoopsNeverRestored
        expr: autoops_restore_last_success_timestamp_seconds == 0
        for: 9d
        labels:
          severity: warning
        annotations:
          summary: "The backup {{ $labels.backup }} of {{ $labels.instance }} has never passed a restore test"
          description: Run `autoops backup --trial` on the host.
