# Prometheus alert rules. They expect outgate to be scraped as the job `outgate`.
groups:
  - name: outgate
    rules:
      - alert: OutgateDown
        expr: up{job="outgate"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer"
          description: "If no other replica does, sandboxes have no way out."
      - alert: OutgateLogFailing
        expr: outgate_log_failing == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot write its log, and refuses all traffic"
          description: "Bring its store back, or make room on its disk."
      - alert: OutgateReloadFailed
        expr: increase(outgate_reloads_total{result="failed"}[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} still enforces its old policy"
          description: "Its standard error names the line that is wrong."
      - alert: OutgatePolicyDiffers
        expr: outgate_replicas_differing > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} enforces another policy than its peers"
          description: "`outgate replicas` shows which."
      - alert: OutgateInsideAddress
        expr: sum by (reason) (increase(outgate_decisions_total{verdict="deny", reason=~"ADDRESS_(METADATA|SELF)"}[5m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "A sandbox was refused with {{ $labels.reason }}"
          description: "`outgate log refusals` shows the run."
      - alert: OutgateErrors
        expr: sum(rate(outgate_decisions_total{verdict="error"}[5m])) / sum(rate(outgate_decisions_total[5m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "More than a tenth of all requests fail"
          description: "Check DNS, the uplink and any parent proxy."
      - alert: OutgateRefusalFlood
        expr: rate(outgate_suppressed_total[5m]) > 10
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} counts refusals that it has no room to record"
          description: "A sandbox keeps running into a limit."
      - alert: OutgateClientTableFull
        expr: outgate_client_table_full == 1
        labels: {severity: warning}
        annotations:
          summary: "New clients of {{ $labels.instance }} share one set of limits"
          description: "Give sandboxes runs of their own."
      - alert: OutgateQuestionWaiting
        expr: outgate_questions > 0
        for: 1m
        labels: {severity: info}
        annotations:
          summary: "A run on {{ $labels.instance }} waits for an answer"
          description: "`outgate ask` shows the question."
