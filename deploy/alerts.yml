# docs/alerts.md has the runbook.
groups:
  - name: stream-cssl
    rules:
      - alert: StreamCsslDown
        expr: up{job="stream-cssl"} == 0 or stream_cssl_ledger_up == 0
        for: 5m
        annotations:
          summary: The server does not answer, or cannot read the ledger
      - alert: StreamCsslFeedStale
        expr: time() - stream_cssl_source_stored_timestamp_seconds > 7 * 86400
        for: 1h
        annotations:
          summary: A source has given no scene for a week
      - alert: StreamCsslFeedFailing
        expr: stream_cssl_source_up == 0
        for: 1h
        annotations:
          summary: A source cannot be listed
      - alert: StreamCsslQuarantineGrowing
        expr: >-
          delta(stream_cssl_scenes{state="quarantined"}[1d]) > 5
          and ignoring(state) delta(stream_cssl_scenes{state="quarantined"}[1d]) > ignoring(state) 0.1 * delta(stream_cssl_scenes{state="stored"}[1d])
        for: 1h
        annotations:
          summary: More than a tenth of a day's scenes were set aside
      - alert: StreamCsslDiskFull
        expr: >-
          stream_cssl_disk_free_bytes / stream_cssl_disk_size_bytes < 0.05
          or stream_cssl_disk_free_bytes < 2e9
        for: 10m
        annotations:
          summary: The state directory's disk is nearly full
      - alert: StreamCsslTrainingStalled
        expr: >-
          stream_cssl_tasks{state="waiting"} > 0
          unless ignoring(state, outcome) increase(stream_cssl_training_steps_total{outcome="applied"}[1h]) > 0
        for: 1h
        annotations:
          summary: A task waits, and no step has been applied for an hour
      - alert: StreamCsslTasksFailing
        expr: delta(stream_cssl_tasks{state="failed"}[7d]) > 1.5
        for: 1h
        annotations:
          summary: Several tasks of the last week gave no version
      - alert: StreamCsslGateRefusing
        expr: stream_cssl_gate_held_back_in_a_row >= 3
        for: 10m
        annotations:
          summary: The gate has held back three or more versions in a row
      - alert: StreamCsslRestarting
        expr: >-
          increase(stream_cssl_role_restarts_total[1h]) > 3
          or changes(stream_cssl_server_process_start_time_seconds[1h]) > 3
        for: 5m
        annotations:
          summary: A process keeps restarting
      - alert: StreamCsslVersionNotLoading
        expr: stream_cssl_serving_stale == 1
        for: 10m
        annotations:
          summary: The version that should serve fails to load
