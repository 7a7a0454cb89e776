# Prometheus alert rules for Fiscalstream. docs/operating.md says how to load and tune them.
#
# They assume one `job` for all the ingresses of an installation, one for its workers and one for its archivers.
# A restart zeroes a metric and leaves a gap in it, so most rules look back over a range.
groups:
  - name: fiscalstream-feed
    rules:
      # An ingress reports 0 until its first delivery, hence the range. The last line gives a new app a day.
      - alert: FiscalstreamFeedSilent
        expr: |
          time() - max by (job, app) (max_over_time(fiscalstream_ingress_last_delivery_timestamp_seconds[24h])) > 24 * 3600
          and on (job, app) present_over_time(fiscalstream_ingress_last_delivery_timestamp_seconds[15m])
          and on (job, app) present_over_time(fiscalstream_ingress_last_delivery_timestamp_seconds[24h] offset 24h)
        labels:
          severity: critical
        annotations:
          summary: "No delivery for {{ $labels.app }} in 24 hours."
          action: "See at TF Fiscal that the webhook is on and has the right URL. Import what was missed."

      # Monday to Friday, 11:00 to 18:00 in São Paulo. Prometheus counts in UTC.
      - alert: FiscalstreamFeedQuiet
        expr: |
          time() - max by (job, app) (max_over_time(fiscalstream_ingress_last_delivery_timestamp_seconds[2h])) > 2 * 3600
          and on (job, app) present_over_time(fiscalstream_ingress_last_delivery_timestamp_seconds[15m])
          and on (job, app) present_over_time(fiscalstream_ingress_last_delivery_timestamp_seconds[2h] offset 2h)
          and on () (day_of_week() >= 1 <= 5 and hour() >= 14 < 21)
        labels:
          severity: warning
        annotations:
          summary: "No delivery for {{ $labels.app }} in two working hours."
          action: "If documents were issued, check the proxy in front of the ingress, and the webhook at TF Fiscal."

      # TF Fiscal counts one run of failures, whichever ingress answered. A restart zeroes our count and
      # not theirs, so the alert keeps firing until a delivery is stored. Failures of no known app have no `app`
      # label, and no delivery can end them: the ingress forgets them an hour after the last.
      - alert: FiscalstreamBreakerAboutToOpen
        expr: |
          sum by (job, app) (fiscalstream_ingress_consecutive_failures) >= 3
          or (
            max by (job, app) (ALERTS{alertname="FiscalstreamBreakerAboutToOpen", app!=""})
            and on (job, app) present_over_time(fiscalstream_ingress_consecutive_failures[15m])
            unless on (job, app) time() - fiscalstream_ingress_last_delivery_timestamp_seconds < 120
          )
        labels:
          severity: critical
        annotations:
          summary: "Deliveries for {{ or $labels.app `an unknown app` }} are failing, and at ten in a row TF Fiscal switches the webhook off."
          action: "The ingress's log names the cause. Fix it, then register the URL with the token again at TF Fiscal."

  - name: fiscalstream-ingress
    rules:
      - alert: FiscalstreamNoIngress
        expr: |
          group by (job) (present_over_time(fiscalstream_ingress_kafka_connected[24h]))
          unless on (job) fiscalstream_ingress_kafka_connected
          or absent_over_time(fiscalstream_ingress_kafka_connected[24h])
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "No ingress answers, and every delivery to one counts as a failure."
          action: "Start an ingress. If TF Fiscal has switched the webhook off, register the URL with the token again."

      - alert: FiscalstreamSpoolGrowing
        expr: last_over_time(fiscalstream_ingress_spool_deliveries[5m]) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "The spool of {{ $labels.instance }} has held deliveries for ten minutes."
          action: "Run `fiscalstream doctor` to see why Kafka does not take them. Keep that disk until it has drained."

      - alert: FiscalstreamSpoolNearlyFull
        expr: |
          last_over_time(fiscalstream_ingress_spool_bytes[5m])
          > 0.8 * last_over_time(fiscalstream_ingress_spool_limit_bytes[5m])
        labels:
          severity: critical
        annotations:
          summary: "The spool of {{ $labels.instance }} is nearly full, and then deliveries get 503."
          action: "Bring Kafka back, or raise FISCALSTREAM_SPOOL_MIB and restart the ingress."

      - alert: FiscalstreamIngressDiskFailing
        expr: last_over_time(fiscalstream_ingress_disk_writable[5m]) == 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} cannot write to its disk, so deliveries get 503 whenever Kafka is away."
          action: "Free or fix the disk of its data directory. It needs no restart."

      - alert: FiscalstreamQuarantineGrowing
        expr: last_over_time(fiscalstream_ingress_quarantine_deliveries[5m]) > 0
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} holds deliveries in quarantine, and they reach no topic."
          action: "Check the app's token and secret and the machine's clock, then see `fiscalstream quarantine list` there."

      - alert: FiscalstreamQuarantineNearlyFull
        expr: |
          last_over_time(fiscalstream_ingress_quarantine_bytes[5m])
          > 0.8 * last_over_time(fiscalstream_ingress_quarantine_limit_bytes[5m])
        labels:
          severity: critical
        annotations:
          summary: "The quarantine of {{ $labels.instance }} is nearly full, and then its deliveries get 503."
          action: "Correct the token, the secret or the clock and release it, or raise FISCALSTREAM_QUARANTINE_MIB and restart."

  - name: fiscalstream-workers
    rules:
      - alert: FiscalstreamNoWorker
        expr: |
          group by (job) (present_over_time(fiscalstream_worker_serving[24h]))
          unless on (job) fiscalstream_worker_serving
          or absent_over_time(fiscalstream_worker_serving[24h])
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "No worker answers. Deliveries are kept, but no status changes."
          action: "Start a worker. If it exits, the last line of its log has the fix."

      # The time is 0 until a worker has reached Kafka, and moves on while it has nothing to do.
      - alert: FiscalstreamWorkerStuck
        expr: time() - (fiscalstream_worker_last_progress_timestamp_seconds > 0) > 180
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} has work and has made no progress for three minutes."
          action: "Check its disk and the brokers. It exits by itself after FISCALSTREAM_STALL_TIMEOUT, to be restarted."

      # A worker that is stuck again after each restart would never reach the rule above.
      - alert: FiscalstreamWorkerRestarting
        expr: |
          changes(process_start_time_seconds[30m]) >= 3
          and on (job, instance) present_over_time(fiscalstream_worker_serving[30m])
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} has restarted three times in half an hour."
          action: "Look in its log for `The worker stops`, which names the cause and the fix."

      - alert: FiscalstreamWorkerNotServing
        expr: last_over_time(fiscalstream_worker_serving[5m]) == 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} has been waiting for Kafka or restoring for 15 minutes."
          action: "If fiscalstream_worker_restore_remaining_rows falls, let it finish. Otherwise run `fiscalstream doctor`."

      - alert: FiscalstreamWorkersBehind
        expr: max_over_time((sum by (job) (fiscalstream_worker_lag_records))[3m:30s]) > 1000
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "Over 1,000 records have been waiting for 15 minutes."
          action: "Unless an import explains it, add a worker: there can be as many as partitions."

      - alert: FiscalstreamStandbysBehind
        expr: last_over_time(fiscalstream_worker_standby_lag_rows[5m]) > 20000
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: "The standbys of {{ $labels.instance }} have been behind for an hour, so a failover would be slow."
          action: "If fiscalstream_worker_standby_lag_rows falls, it is warming up. Otherwise give it more CPU or a faster disk."

      # Every worker checks the same topics, so the highest count stands for all.
      - alert: FiscalstreamTopicFaults
        expr: max by (job) (last_over_time(fiscalstream_worker_topic_faults[5m])) > 0
        labels:
          severity: critical
        annotations:
          summary: "A topic is set to lose records, or has lost some."
          action: "Run `fiscalstream doctor`, which names the topic and the fix. Remove a retention before records expire."

      # `increase` misses what a new process counted before it was first scraped, hence the second part.
      - alert: FiscalstreamNewDeadLetters
        expr: |
          sum by (job, reason) (increase(fiscalstream_worker_dead_letters_total[1h])) > 0
          or sum by (job, reason) (
            fiscalstream_worker_dead_letters_total > 0
            and on (job, instance) time() - process_start_time_seconds < 3600
          )
        labels:
          severity: warning
        annotations:
          summary: "Deliveries became dead letters in the last hour ({{ $labels.reason }})."
          action: "See `fiscalstream dead-letters list`, and replay them once a release can read them."

  - name: fiscalstream-archiver
    rules:
      - alert: FiscalstreamNoArchiver
        expr: |
          group by (job) (present_over_time(fiscalstream_archiver_serving[24h]))
          unless on (job) fiscalstream_archiver_serving == 1
          or absent_over_time(fiscalstream_archiver_serving[24h])
        for: 15m
        labels:
          severity: critical
        annotations:
          summary: "No archiver is at work, and TF Fiscal's links to the XML files last seven days."
          action: "Start an archiver. If one runs, its log says what it waits for."

      - alert: FiscalstreamArchiveNotWritable
        expr: last_over_time(fiscalstream_archiver_archive_writable[5m]) == 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} cannot write to the archive."
          action: "Its log has the cause. Free the disk or fix the bucket's access. It needs no restart."

      - alert: FiscalstreamArchiverBehind
        expr: |
          sum by (job) (last_over_time(fiscalstream_archiver_waiting_files[5m]))
          + sum by (job) (last_over_time(fiscalstream_archiver_lag_records[5m])) > 1000
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: "Over 1,000 files or records have been waiting for the archivers for an hour."
          action: "Unless a first start or an import explains it, add an archiver: there can be as many as partitions."

      - alert: FiscalstreamDownloadsFailing
        expr: sum by (job) (last_over_time(fiscalstream_archiver_retrying_files[5m])) > 0
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: "Downloads have been failing for an hour, and are still retried."
          action: "The archiver's log has the cause. Check its way to the internet, and TF Fiscal's status."

      # `increase` misses what a new process counted before it was first scraped, hence the second part.
      - alert: FiscalstreamFilesRefused
        expr: |
          sum by (job, reason) (increase(fiscalstream_archiver_refused_total[1h])) > 0
          or sum by (job, reason) (
            fiscalstream_archiver_refused_total > 0
            and on (job, instance) time() - process_start_time_seconds < 3600
          )
        labels:
          severity: warning
        annotations:
          summary: "Links gave no usable file in the last hour ({{ $labels.reason }})."
          action: "See `xml_missing` among the items that need attention, and docs/archive.md for each reason's fix."

  # One worker counts the attention list for all. When another takes over, both show it for a moment, hence `max`.
  - name: fiscalstream-attention
    rules:
      - alert: FiscalstreamUrgentAttention
        expr: |
          max by (job, why) (
            last_over_time(fiscalstream_attention_entries{why=~"offline_rejected|voided_number_used"}[5m])
          ) > 0
        labels:
          severity: critical
        annotations:
          summary: "Entries that cannot wait need attention: {{ $value }} ({{ $labels.why }})."
          action: "Tell the fiscal team. `fiscalstream attention --why {{ $labels.why }}` lists them, and the console has the advice."

      - alert: FiscalstreamAttentionOverdue
        expr: max by (job, why) (last_over_time(fiscalstream_attention_overdue_entries[5m])) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "Entries are past their time: {{ $value }} ({{ $labels.why }})."
          action: "See `fiscalstream attention --why {{ $labels.why }}`. Settle each, or dismiss it with a note."

      - alert: FiscalstreamNoAnswer
        expr: max by (job) (last_over_time(fiscalstream_attention_entries{why="no_answer"}[5m])) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "Expected documents have had no result: {{ $value }}."
          action: "Look up those of `fiscalstream attention --why no_answer` at TF Fiscal. Import each result, or submit again."

      - alert: FiscalstreamXmlMissing
        expr: max by (job) (last_over_time(fiscalstream_attention_entries{why="xml_missing"}[5m])) > 0
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: "Documents lack the XML that the law says to keep: {{ $value }}."
          action: "Get the files of `fiscalstream attention --why xml_missing` from TF Fiscal, and import them."

      # Without this, the rules above would fail in silence.
      - alert: FiscalstreamAttentionNotCounted
        expr: |
          group by (job) (fiscalstream_worker_serving)
          unless on (job) time() - fiscalstream_attention_counted_timestamp_seconds < 900
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "The attention list is not being counted, so its alerts are out of date."
          action: "Run `fiscalstream attention`, which names the cause, and check that Prometheus scrapes every worker."

      # An issuer is compared with itself a week before, so one that is closed at this hour is not missed.
      # The last line: a worker that has too many issuers to name may be counting this one among the rest.
      - alert: FiscalstreamIssuerSilent
        expr: |
          (
            sum by (job, app, company_id) (increase(fiscalstream_worker_results_total{company_id!=""}[1h] offset 1w)) >= 5
            and sum by (job, app, company_id) (increase(fiscalstream_worker_results_total[1h] offset 1w1h)) >= 5
            unless sum by (job, app, company_id) (increase(fiscalstream_worker_results_total[2h])) > 0
          )
          and on (job) increase(fiscalstream_worker_results_total[1h]) > 0
          unless on (job) increase(fiscalstream_worker_results_total{company_id=""}[2h]) > 0
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: "Company {{ $labels.company_id }} of {{ $labels.app }} has had no result in three hours, while others have."
          action: "Ask whether it is open. If so, check its ERP or tills, and its certificate at TF Fiscal."
