# Prometheus's alert rules for Hullbox. docs/monitoring.md explains the metrics.
#
# A cluster's replicas all report the same figures for its workers, so those are joined with `max`. Each replica counts
# its own requests, builds, denials and webhooks, so those are joined with `sum`.
groups:
  - name: hullbox
    rules:
      - alert: HullboxDown
        expr: |
          absent(hullbox_ready) or max by (job) (hullbox_ready) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Hullbox does not answer, or cannot create sandboxes."
      - alert: HullboxRequestsFailing
        expr: |
          sum by (job) (rate(hullbox_requests_total{status=~"500|503", route!~"/health|/readyz|.port."}[10m]))
          > 0.05 * sum by (job) (rate(hullbox_requests_total{route!~"/health|/livez|/readyz|.port."}[10m]))
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "Over 5% of requests get a 500 or a 503."
      - alert: HullboxWorkerDown
        expr: |
          max by (job, worker) (hullbox_worker_up) == 0
        labels: {severity: warning}
        annotations:
          summary: "Worker {{ $labels.worker }} has stopped renewing its lease."
      - alert: HullboxSandboxesLost
        expr: |
          sum by (job) (increase(hullbox_sandboxes_lost_total[15m])) > 0
        labels: {severity: critical}
        annotations:
          summary: "Sandboxes were lost with their worker, or returned to their last snapshot."
      - alert: HullboxProcessRestarted
        expr: |
          max by (job, worker, process) (increase(hullbox_worker_process_restarts_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.process }} process on {{ $labels.worker }} died and was restarted."
      - alert: HullboxVmmDied
        expr: |
          max by (job, worker) (increase(hullbox_worker_vm_failures_total{cause="vmm_died"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "A VMM on {{ $labels.worker }} died."
      - alert: HullboxGuestsFailing
        expr: |
          sum by (job, worker) (
            max by (job, worker, cause) (increase(hullbox_worker_vm_failures_total{cause=~"hung|panicked"}[30m]))
          ) > 2.5
        labels: {severity: warning}
        annotations:
          summary: "Three or more guests on {{ $labels.worker }} hung or panicked within 30 minutes."
      - alert: HullboxMemoryLow
        expr: |
          max by (job, worker) (hullbox_worker_available_memory_bytes)
          < 2 * max by (job, worker) (hullbox_worker_min_free_memory_bytes)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.worker }} is so short of memory that idle sandboxes are suspended."
      - alert: HullboxDiskLow
        expr: |
          max by (job, worker) (hullbox_worker_free_disk_bytes)
          < 3 * max by (job, worker) (hullbox_worker_min_free_disk_bytes)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.worker }} will soon have too little disk space to start sandboxes."
      - alert: HullboxCpuBusy
        expr: |
          max by (job, worker) (rate(hullbox_worker_cpu_seconds_total[10m]))
          > 0.9 * max by (job, worker) (hullbox_worker_cpus)
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "The CPUs of {{ $labels.worker }} are over 90% busy."
      - alert: HullboxNearlyFull
        expr: |
          sum by (job) (max by (job, worker) (hullbox_worker_promised_memory_bytes)
            and max by (job, worker) (hullbox_worker_memory_limit_bytes))
          > 0.9 * sum by (job) (max by (job, worker) (hullbox_worker_memory_limit_bytes))
          or sum by (job) (max by (job, worker) (hullbox_worker_vms) and max by (job, worker) (hullbox_worker_vm_limit))
          > 0.9 * sum by (job) (max by (job, worker) (hullbox_worker_vm_limit))
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "VMs take over 90% of what the workers admit, so creates will soon get a 429."
      - alert: HullboxBuildsFailing
        expr: |
          sum by (job) (increase(hullbox_builds_total{result="failed"}[1h])) > 4.5
          unless sum by (job) (increase(hullbox_builds_total{result="ready"}[1h])) > 0
        labels: {severity: warning}
        annotations:
          summary: "Five or more builds failed within an hour, and none succeeded."
      - alert: HullboxPoolsEmpty
        expr: |
          sum by (job) (increase(hullbox_pool_takes_total{result="miss"}[15m])) > 20
          and sum by (job) (increase(hullbox_pool_takes_total{result="miss"}[15m]))
          > sum by (job) (increase(hullbox_pool_takes_total{result="hit"}[15m]))
        for: 15m
        labels: {severity: info}
        annotations:
          summary: "Most creates find no warm VM, and so are slower."
      - alert: HullboxEgressDenied
        expr: |
          sum by (job) (rate(hullbox_egress_denials_total[10m])) > 1
        for: 10m
        labels: {severity: info}
        annotations:
          summary: "Sandboxes are denied more than once a second."
      - alert: HullboxWebhookEventsDropped
        expr: |
          sum by (job) (increase(hullbox_webhook_events_dropped_total[30m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "Events did not reach a webhook in any of their attempts."
      - alert: HullboxCertificateExpiring
        expr: |
          min by (job, certificate) (hullbox_certificate_expiry_timestamp_seconds) - time() < 14 * 24 * 3600
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: "The {{ $labels.certificate }} certificate expires within 14 days."
      - alert: HullboxBackupMissing
        expr: |
          time() - max by (job) (hullbox_last_backup_timestamp_seconds) > 26 * 3600
        for: 1h
        labels: {severity: critical}
        annotations:
          summary: "No backup has succeeded in the last 26 hours."
