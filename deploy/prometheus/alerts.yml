groups:
  - name: offrun
    rules:
      - alert: OffrunNoServerReady
        expr: absent(offrun_ready == 1)
        for: 2m
        annotations:
          summary: No offrun server is ready.
      - alert: OffrunCallsFailing
        # offrun_calls_total counts only those that succeed.
        expr: 19 * sum by (model) (rate(offrun_errors_total[5m])) > sum by (model) (rate(offrun_calls_total[5m]))
        for: 5m
        annotations:
          summary: Over 5% of the calls to {{ $labels.model }} fail.
      - alert: OffrunWorkerRestarting
        expr: increase(offrun_worker_restarts_total[15m]) > 2
        annotations:
          summary: The {{ $labels.runtime }} worker on {{ $labels.instance }} keeps restarting.
