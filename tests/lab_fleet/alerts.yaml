# Each alert is silent at first, and fires in the end.
rule_files: [../../deploy/helm/outgate/monitoring/alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="outgate", instance="a"}', values: 1x20 0x20}
    alert_rule_test:
      - {alertname: OutgateDown, eval_time: 11m}
      - alertname: OutgateDown
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: critical, job: outgate, instance: a}
            exp_annotations:
              summary: "a does not answer"
              description: "If no other replica does, sandboxes have no way out."
  - interval: 1m
    input_series:
      - {series: 'outgate_log_failing{job="outgate", instance="a"}', values: 0x10 1 0x8 1x20}
    alert_rule_test:
      - {alertname: OutgateLogFailing, eval_time: 11m}
      - alertname: OutgateLogFailing
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: critical, job: outgate, instance: a}
            exp_annotations:
              summary: "a cannot write its log, and refuses all traffic"
              description: "Bring its store back, or make room on its disk."
  - interval: 1m
    input_series:
      - {series: 'outgate_reloads_total{job="outgate", instance="a", result="failed"}', values: 0x35 1x5}
      - {series: 'outgate_reloads_total{job="outgate", instance="a", result="ok"}', values: 0+1x40}
    alert_rule_test:
      - {alertname: OutgateReloadFailed, eval_time: 11m}
      - alertname: OutgateReloadFailed
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning, job: outgate, instance: a, result: failed}
            exp_annotations:
              summary: "a still enforces its old policy"
              description: "Its standard error names the line that is wrong."
  - interval: 1m
    input_series:
      - {series: 'outgate_replicas_differing{job="outgate", instance="a"}', values: 0x5 1x5 0x8 1x20}
    alert_rule_test:
      - {alertname: OutgatePolicyDiffers, eval_time: 11m}
      - alertname: OutgatePolicyDiffers
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning, job: outgate, instance: a}
            exp_annotations:
              summary: "a enforces another policy than its peers"
              description: "`outgate replicas` shows which."
  - interval: 1m
    input_series:
      - {series: 'outgate_decisions_total{verdict="deny", reason="ADDRESS_METADATA"}', values: 0x37 1x3}
      - {series: 'outgate_decisions_total{verdict="deny", reason="HOST_NOT_ALLOWED"}', values: 0+9x40}
    alert_rule_test:
      - {alertname: OutgateInsideAddress, eval_time: 11m}
      - alertname: OutgateInsideAddress
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning, reason: ADDRESS_METADATA}
            exp_annotations:
              summary: "A sandbox was refused with ADDRESS_METADATA"
              description: "`outgate log refusals` shows the run."
  - interval: 1m
    input_series:
      - {series: 'outgate_decisions_total{verdict="error"}', values: 0+1x20 20+50x20}
      - {series: 'outgate_decisions_total{verdict="allow"}', values: 0+100x41}
    alert_rule_test:
      - {alertname: OutgateErrors, eval_time: 11m}
      - alertname: OutgateErrors
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "More than a tenth of all requests fail"
              description: "Check DNS, the uplink and any parent proxy."
  - interval: 1m
    input_series:
      - {series: 'outgate_suppressed_total{job="outgate", instance="a"}', values: 0+60x20 1200+6000x20}
    alert_rule_test:
      - {alertname: OutgateRefusalFlood, eval_time: 11m}
      - alertname: OutgateRefusalFlood
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning, job: outgate, instance: a}
            exp_annotations:
              summary: "a counts refusals that it has no room to record"
              description: "A sandbox keeps running into a limit."
  - interval: 1m
    input_series:
      - {series: 'outgate_client_table_full{job="outgate", instance="a"}', values: 0x20 1x20}
    alert_rule_test:
      - {alertname: OutgateClientTableFull, eval_time: 11m}
      - alertname: OutgateClientTableFull
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning, job: outgate, instance: a}
            exp_annotations:
              summary: "New clients of a share one set of limits"
              description: "Give sandboxes runs of their own."
  - interval: 1m
    input_series:
      - {series: 'outgate_questions{job="outgate", instance="a"}', values: 0x10 1 0x8 2x20}
    alert_rule_test:
      - {alertname: OutgateQuestionWaiting, eval_time: 11m}
      - alertname: OutgateQuestionWaiting
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: info, job: outgate, instance: a}
            exp_annotations:
              summary: "A run on a waits for an answer"
              description: "`outgate ask` shows the question."
