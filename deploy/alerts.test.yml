# promtool test rules deploy/alerts.test.yml
# Each alert must fire for the instance `ill`, and not for `well`.
rule_files: [alerts.yml]
evaluation_interval: 5m
tests:
  - interval: 1m
    input_series:
      - series: up{job="stream-cssl",instance="well"}
        values: 1x60
      - series: up{job="stream-cssl",instance="ill"}
        values: 0x60
    alert_rule_test:
      - alertname: StreamCsslDown
        eval_time: 10m
        exp_alerts:
          - exp_labels: {job: stream-cssl, instance: ill}
            exp_annotations:
              summary: The server does not answer, or cannot read the ledger
  - interval: 5m
    input_series:
      - series: stream_cssl_source_stored_timestamp_seconds{job="stream-cssl",instance="well",source="a"}
        values: 0+300x2400
      - series: stream_cssl_source_stored_timestamp_seconds{job="stream-cssl",instance="ill",source="a"}
        values: 0x2400
    alert_rule_test:
      - alertname: StreamCsslFeedStale
        eval_time: 8d
        exp_alerts:
          - exp_labels: {job: stream-cssl, instance: ill, source: a}
            exp_annotations:
              summary: A source has given no scene for a week
  - interval: 1m
    input_series:
      - series: stream_cssl_source_up{job="stream-cssl",instance="well",source="a"}
        values: 0x40 1x80
      - series: stream_cssl_source_up{job="stream-cssl",instance="ill",source="a"}
        values: 0x120
    alert_rule_test:
      - alertname: StreamCsslFeedFailing
        eval_time: 90m
        exp_alerts:
          - exp_labels: {job: stream-cssl, instance: ill, source: a}
            exp_annotations:
              summary: A source cannot be listed
  - interval: 5m
    input_series:
      - series: stream_cssl_scenes{job="stream-cssl",instance="well",state="quarantined"}
        values: 0+0.08333x576
      - series: stream_cssl_scenes{job="stream-cssl",instance="ill",state="quarantined"}
        values: 0+0.4167x576
      - series: stream_cssl_scenes{job="stream-cssl",instance="well",state="stored"}
        values: 0+1.667x576
      - series: stream_cssl_scenes{job="stream-cssl",instance="ill",state="stored"}
        values: 0+1.667x576
    alert_rule_test:
      - alertname: StreamCsslQuarantineGrowing
        eval_time: 30h
        exp_alerts:
          - exp_labels: {job: stream-cssl, instance: ill, state: quarantined}
            exp_annotations:
              summary: More than a tenth of a day's scenes were set aside
  - interval: 1m
    input_series:
      - series: stream_cssl_disk_free_bytes{job="stream-cssl",instance="well"}
        values: 3e10x60
      - series: stream_cssl_disk_free_bytes{job="stream-cssl",instance="ill"}
        values: 4e9x60
      - series: stream_cssl_disk_size_bytes{job="stream-cssl",instance="well"}
        values: 1e11x60
      - series: stream_cssl_disk_size_bytes{job="stream-cssl",instance="ill"}
        values: 1e11x60
    alert_rule_test:
      - alertname: StreamCsslDiskFull
        eval_time: 20m
        exp_alerts:
          - exp_labels: {job: stream-cssl, instance: ill}
            exp_annotations:
              summary: The state directory's disk is nearly full
  - interval: 1m
    input_series:
      - series: stream_cssl_tasks{job="stream-cssl",instance="well",state="waiting"}
        values: 1x240
      - series: stream_cssl_tasks{job="stream-cssl",instance="ill",state="waiting"}
        values: 1x240
      - series: stream_cssl_training_steps_total{job="stream-cssl",instance="well",outcome="applied"}
        values: 0+1x240
      - series: stream_cssl_training_steps_total{job="stream-cssl",instance="ill",outcome="applied"}
        values: 7x240
    alert_rule_test:
      - alertname: StreamCsslTrainingStalled
        eval_time: 3h
        exp_alerts:
          - exp_labels: {job: stream-cssl, instance: ill, state: waiting}
            exp_annotations:
              summary: A task waits, and no step has been applied for an hour
  - interval: 5m
    input_series:
      - series: stream_cssl_tasks{job="stream-cssl",instance="well",state="failed"}
        values: 0x1200 1x1200
      - series: stream_cssl_tasks{job="stream-cssl",instance="ill",state="failed"}
        values: 0x1200 2x1200
    alert_rule_test:
      - alertname: StreamCsslTasksFailing
        eval_time: 8d
        exp_alerts:
          - exp_labels: {job: stream-cssl, instance: ill, state: failed}
            exp_annotations:
              summary: Several tasks of the last week gave no version
  - interval: 1m
    input_series:
      - series: stream_cssl_gate_held_back_in_a_row{job="stream-cssl",instance="well"}
        values: 2x60
      - series: stream_cssl_gate_held_back_in_a_row{job="stream-cssl",instance="ill"}
        values: 3x60
    alert_rule_test:
      - alertname: StreamCsslGateRefusing
        eval_time: 20m
        exp_alerts:
          - exp_labels: {job: stream-cssl, instance: ill}
            exp_annotations:
              summary: The gate has held back three or more versions in a row
  - interval: 1m
    input_series:
      - series: stream_cssl_role_restarts_total{job="stream-cssl",instance="well",role="learn"}
        values: 0x10 1x50
      - series: stream_cssl_role_restarts_total{job="stream-cssl",instance="ill",role="learn"}
        values: 0+1x60
    alert_rule_test:
      - alertname: StreamCsslRestarting
        eval_time: 30m
        exp_alerts:
          - exp_labels: {job: stream-cssl, instance: ill, role: learn}
            exp_annotations:
              summary: A process keeps restarting
  - interval: 1m
    input_series:
      - series: stream_cssl_serving_stale{job="stream-cssl",instance="well"}
        values: 1x2 0x60
      - series: stream_cssl_serving_stale{job="stream-cssl",instance="ill"}
        values: 1x60
    alert_rule_test:
      - alertname: StreamCsslVersionNotLoading
        eval_time: 20m
        exp_alerts:
          - exp_labels: {job: stream-cssl, instance: ill}
            exp_annotations:
              summary: The version that should serve fails to load
