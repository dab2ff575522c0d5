rule_files: [../../deploy/prometheus/alerts.yml]
evaluation_interval: 1m

tests:
  - name: the server stops answering after a minute
    interval: 1m
    input_series:
      - {series: 'up{job="fedskew"}', values: 1 0x5}
      - {series: 'up{job="other"}', values: 0x6}
    alert_rule_test:
      - {alertname: FedskewServerDown, eval_time: 2m}
      - alertname: FedskewServerDown
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: critical, job: fedskew}
            exp_annotations: {summary: "The server does not answer, so no other alert can fire."}

  - name: one client is lost, and one only blinks
    interval: 1m
    input_series:
      - {series: 'fedskew_client_connected{client="lost"}', values: 1 0x10}
      - {series: 'fedskew_client_connected{client="back"}', values: 1 0 0 1 0 0 0 0 1 1 1}
    alert_rule_test:
      - {alertname: FedskewClientLost, eval_time: 5m}
      - alertname: FedskewClientLost
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: warning, client: lost}
            exp_annotations: {summary: "lost is not connected. Run `fedskew client --check` there."}

  - name: a job is stuck, another moves, and a third server has only a queue
    interval: 1m
    input_series:
      - {series: 'fedskew_job_progress_timestamp_seconds{instance="stuck"}', values: 0x30}
      - {series: 'fedskew_jobs{instance="stuck", state="running"}', values: 1x30}
      - {series: 'fedskew_job_progress_timestamp_seconds{instance="moving"}', values: 0+60x30}
      - {series: 'fedskew_jobs{instance="moving", state="running"}', values: 1x30}
      - {series: 'fedskew_job_progress_timestamp_seconds{instance="idle"}', values: 0x30}
      - {series: 'fedskew_jobs{instance="idle", state="running"}', values: 0x30}
      - {series: 'fedskew_jobs{instance="idle", state="queued"}', values: 4x30}
    alert_rule_test:
      - {alertname: FedskewRoundStalled, eval_time: 24m}
      - alertname: FedskewRoundStalled
        eval_time: 28m
        exp_alerts:
          - exp_labels: {severity: warning, instance: stuck}
            exp_annotations:
              summary: The running job has made no progress for 25 minutes. See `fedskew jobs`.

  - name: certificates with 13 and 15 days left, and CAs with 179 and 181
    interval: 1m
    input_series:
      - {series: 'fedskew_client_certificate_expiry_timestamp_seconds{client="a"}', values: 1123200x20}
      - {series: 'fedskew_client_certificate_expiry_timestamp_seconds{client="b"}', values: 1296000x20}
      - {series: 'fedskew_ca_expiry_timestamp_seconds{instance="old"}', values: 15465600x20}
      - {series: 'fedskew_ca_expiry_timestamp_seconds{instance="new"}', values: 15638400x20}
    alert_rule_test:
      - alertname: FedskewCertificateExpiring
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, client: a}
            exp_annotations:
              summary: The certificate of a ends within 14 days. It renews once connected.
      - alertname: FedskewAuthorityExpiring
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, instance: old}
            exp_annotations:
              summary: The CA ends within 180 days. Start a new one, and give every client a new kit.

  - name: Dataskew rises, moves by chance, creeps, or is of other clients and has no baseline
    interval: 1m
    input_series:
      - {series: 'fedskew_dataskew{instance="risen"}', values: 0.4 0.9}
      - {series: 'fedskew_dataskew_baseline{instance="risen"}', values: 0.4 0.4}
      - {series: 'fedskew_dataskew_noise_floor{instance="risen"}', values: 0.1 0.1}
      - {series: 'fedskew_dataskew{instance="chance"}', values: 0.04 0.09}
      - {series: 'fedskew_dataskew_baseline{instance="chance"}', values: 0.04 0.04}
      - {series: 'fedskew_dataskew_noise_floor{instance="chance"}', values: 0.1 0.1}
      - {series: 'fedskew_dataskew{instance="creeping"}', values: 2 2.5}
      - {series: 'fedskew_dataskew_baseline{instance="creeping"}', values: 2 2}
      - {series: 'fedskew_dataskew_noise_floor{instance="creeping"}', values: 0.1 0.1}
      - {series: 'fedskew_dataskew{instance="others"}', values: 0.4 3}
      - {series: 'fedskew_dataskew_noise_floor{instance="others"}', values: 0.1 0.1}
    alert_rule_test:
      - {alertname: FedskewDataskewRisen, eval_time: 0m}
      - alertname: FedskewDataskewRisen
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: warning, instance: risen}
            exp_annotations: {summary: "Dataskew has risen to 0.90. Some site's data has changed."}
