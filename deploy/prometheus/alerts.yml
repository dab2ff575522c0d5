groups:
  - name: fedskew
    rules:
      - alert: FedskewServerDown
        expr: up{job="fedskew"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The server does not answer, so no other alert can fire.

      - alert: FedskewClientLost
        expr: fedskew_client_connected == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.client }} is not connected. Run `fedskew client --check` there."

      # A round is two exchanges, and by default each may take 600 s.
      - alert: FedskewRoundStalled
        expr: >
          time() - fedskew_job_progress_timestamp_seconds > 25 * 60
          and ignoring (state) fedskew_jobs{state="running"} > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: The running job has made no progress for 25 minutes. See `fedskew jobs`.

      - alert: FedskewCertificateExpiring
        expr: fedskew_client_certificate_expiry_timestamp_seconds - time() < 14 * 86400
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The certificate of {{ $labels.client }} ends within 14 days. It renews once connected.

      - alert: FedskewAuthorityExpiring
        expr: fedskew_ca_expiry_timestamp_seconds - time() < 180 * 86400
        labels: {severity: warning}
        annotations:
          summary: The CA ends within 180 days. Start a new one, and give every client a new kit.

      # The baseline exists only for the same clients and settings. Chance alone moves Dataskew
      # by up to its noise floor.
      - alert: FedskewDataskewRisen
        expr: >
          fedskew_dataskew > 1.5 * fedskew_dataskew_baseline
          and fedskew_dataskew - fedskew_dataskew_baseline > fedskew_dataskew_noise_floor
        labels: {severity: warning}
        annotations:
          summary: Dataskew has risen to {{ $value | printf "%.2f" }}. Some site's data has changed.
