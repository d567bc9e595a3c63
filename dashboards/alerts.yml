# `critical` is meant to wake someone, `warning` can wait for the morning.
# A `namespace` label, where targets have one, keeps installations apart.
groups:
  - name: hookgate-traffic
    interval: 1m
    rules:
      - record: source:hookgate_authentic:increase10m
        expr: sum by (namespace, source) (increase(hookgate_edge_secret_matches_total[10m]))

      # Anyone can cause these, so no rule pages on them alone.
      - record: source:hookgate_unverified:increase10m
        expr: |
          sum by (namespace, source) (increase(hookgate_edge_requests_total{
            result=~".+_signature|missing_header|stale_timestamp|wrong_credentials|address_not_allowed"
          }[10m]))

      # The same time last week; for a younger source, yesterday, or else its average so far.
      - record: source:hookgate_authentic:usual10m
        expr: |
          (source:hookgate_authentic:increase10m offset 1w
            and max_over_time(source:hookgate_authentic:increase10m[1w] offset 1w) >= 5)
          or (source:hookgate_authentic:increase10m offset 1d
            and max_over_time(source:hookgate_authentic:increase10m[1d] offset 1d) >= 5)
          or avg_over_time(source:hookgate_authentic:increase10m[1d])

      # Present while nothing comes at a time of steady traffic: for 10 minutes, or 6 hours if sparse.
      - record: source:hookgate_authentic:overdue
        expr: |
          (source:hookgate_authentic:increase10m == 0
            and min_over_time(source:hookgate_authentic:usual10m[30m]) >= 5)
          or (max_over_time(source:hookgate_authentic:increase10m[6h]) == 0
            and quantile_over_time(0.7, source:hookgate_authentic:usual10m[6h]) > 0.5)

      - alert: HookgateSignaturesFailing
        expr: |
          max_over_time(source:hookgate_unverified:increase10m[1h]) > source:hookgate_authentic:usual10m / 2
          and source:hookgate_authentic:overdue
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "Requests to {{ $labels.source }} fail verification, and its usual traffic has stopped"
          runbook: docs/runbook.md#hookgatesignaturesfailing

      - alert: HookgateOnlyRefusals
        expr: |
          max_over_time(source:hookgate_unverified:increase10m[6h]) > 0
          and max_over_time(source:hookgate_authentic:increase10m[6h]) == 0
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: "No request to {{ $labels.source }} has passed verification in 6 hours, and some have failed"
          runbook: docs/runbook.md#hookgateonlyrefusals

      - alert: HookgateSourceSilent
        expr: source:hookgate_authentic:overdue
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.source }} sends nothing, at a time when it usually does"
          runbook: docs/runbook.md#hookgatesourcesilent

  - name: hookgate-edge
    rules:
      - alert: HookgateEdgeDown
        expr: |
          group by (namespace) (last_over_time({__name__=~"hookgate_edge_kafka_up|hookgate_consumer_partitions"}[1d]))
          unless group by (namespace) (hookgate_edge_kafka_up)
        for: 3m
        labels: { severity: critical }
        annotations:
          summary: "No edge answers Prometheus"
          runbook: docs/runbook.md#hookgateedgedown

      - alert: HookgateAnswering503
        expr: sum by (namespace, source) (increase(hookgate_edge_requests_total{result="kafka_unavailable"}[2m])) > 0
        for: 3m
        labels: { severity: critical }
        annotations:
          summary: "Authentic requests to {{ $labels.source }} get 503, since Kafka does not confirm them"
          runbook: docs/runbook.md#hookgateanswering503

      - alert: HookgateEdgeFull
        expr: sum by (namespace, source) (increase(hookgate_edge_requests_total{result="full"}[2m])) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Requests to {{ $labels.source }} get 503, since too many bytes are in flight"
          runbook: docs/runbook.md#hookgateedgefull

      - alert: HookgateRateLimited
        expr: sum by (namespace, source) (increase(hookgate_edge_requests_total{result="rate_limited"}[2m])) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Authentic requests to {{ $labels.source }} get 429"
          runbook: docs/runbook.md#hookgateratelimited

      - alert: HookgateSpoolRefusing
        expr: sum by (namespace, source) (increase(hookgate_edge_requests_total{result="spool_unavailable"}[10m])) > 0
        labels: { severity: critical }
        annotations:
          summary: "Neither Kafka nor the spool took events of {{ $labels.source }}, which may not be sent again"
          runbook: docs/runbook.md#hookgatespoolrefusing

      - alert: HookgateSpoolFilling
        expr: |
          hookgate_edge_spool_bytes > hookgate_edge_spool_max_bytes / 2
          or (predict_linear(hookgate_edge_spool_bytes[10m], 3600) > hookgate_edge_spool_max_bytes
            and hookgate_edge_spool_bytes > 0)
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "The spool of {{ $labels.instance }} is over half full, or will be full within an hour"
          runbook: docs/runbook.md#hookgatespoolfilling

      - alert: HookgateSpoolNotDraining
        expr: hookgate_edge_spool_events > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value | humanize }} events wait in the spool of {{ $labels.instance }}"
          runbook: docs/runbook.md#hookgatespoolnotdraining

      - alert: HookgateSelectorMisses
        expr: |
          sum by (namespace, source, selector) (increase(hookgate_edge_selector_misses_total[30m]))
            / ignoring (selector) group_left
          sum by (namespace, source) (increase(hookgate_edge_events_total[30m])) > 0.05
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.selector }} finds nothing in {{ $value | humanizePercentage }} of the events of {{ $labels.source }}"
          runbook: docs/runbook.md#hookgateselectormisses

  - name: hookgate-consumer
    rules:
      - alert: HookgateConsumerDown
        expr: |
          group by (namespace) (last_over_time({__name__=~"hookgate_edge_kafka_up|hookgate_consumer_partitions"}[1d]))
          unless sum by (namespace) (hookgate_consumer_partitions) > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "No consumer holds a partition"
          runbook: docs/runbook.md#hookgateconsumerdown

      - alert: HookgateLag
        expr: max by (namespace, source) (hookgate_consumer_lag_seconds) > 120
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Events of {{ $labels.source }} have waited for {{ $value | humanizeDuration }}"
          runbook: docs/runbook.md#hookgatelag

      - alert: HookgateLagNearRetention
        expr: |
          max by (namespace, source) (hookgate_consumer_lag_seconds)
            / (max by (namespace, source) (hookgate_consumer_retention_seconds) > 0) > 0.25
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "The oldest waiting event of {{ $labels.source }} has used up {{ $value | humanizePercentage }} of its retention"
          runbook: docs/runbook.md#hookgatelagnearretention

      # The gauge dips while a consumer restarts.
      - alert: HookgateSourcePaused
        expr: max by (namespace, source) (max_over_time(hookgate_consumer_source_paused[2m])) > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.source }} is paused until someone mends its deployment"
          runbook: docs/runbook.md#hookgatesourcepaused

      # The value is the stall's own age, so it needs no `for`, which a new holder would reset.
      - alert: HookgateSourceStalled
        expr: |
          max by (namespace, source, cause, holder) (hookgate_consumer_source_stalled_seconds{cause=~"locked|slow"}) > 300
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.source }} has made no progress for {{ $value | humanizeDuration }}: {{ $labels.cause }}{{ with $labels.holder }} by {{ . }}{{ end }}"
          runbook: docs/runbook.md#hookgatesourcestalled

      - alert: HookgateRowsWaiting
        expr: max by (namespace, source) (max_over_time(hookgate_consumer_rows_waiting_seconds[2m])) > 3600
        labels: { severity: warning }
        annotations:
          summary: "A row of {{ $labels.source }} has waited for another row for {{ $value | humanizeDuration }}"
          runbook: docs/runbook.md#hookgaterowswaiting

      # A consumer that has just started has not counted them yet.
      - alert: HookgateDeadLetters
        expr: max by (namespace, source) (max_over_time(hookgate_consumer_dead_letters_waiting[2m])) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $value }} dead letters of {{ $labels.source }} are waiting"
          runbook: docs/runbook.md#hookgatedeadletters

      - alert: HookgateHandlerFailing
        expr: |
          sum by (namespace, source, queue) (increase(hookgate_consumer_calls_total{result=~"failed|unauthorized"}[15m]))
            / sum by (namespace, source, queue) (increase(hookgate_consumer_calls_total[15m])) > 0.25
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value | humanizePercentage }} of the calls of {{ $labels.queue }} for {{ $labels.source }} fail"
          runbook: docs/runbook.md#hookgatehandlerfailing

      # Retries may be over an hour apart, so without a success it lasts longer.
      - alert: HookgateApiUnauthorized
        expr: |
          sum by (namespace, source) (increase(hookgate_consumer_calls_total{queue="fetch", result="unauthorized"}[10m])) > 0
          or (sum by (namespace, source) (increase(hookgate_consumer_calls_total{queue="fetch", result="unauthorized"}[90m])) > 0
            unless sum by (namespace, source) (increase(hookgate_consumer_calls_total{queue="fetch", result="ok"}[90m])) > 0)
        labels: { severity: critical }
        annotations:
          summary: "The provider's API refuses the token of {{ $labels.source }}"
          runbook: docs/runbook.md#hookgateapiunauthorized

      - alert: HookgateJobsLate
        expr: max by (namespace, source, queue) (hookgate_consumer_jobs_overdue_seconds) > 600
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Jobs of {{ $labels.queue }} for {{ $labels.source }} are {{ $value | humanizeDuration }} late"
          runbook: docs/runbook.md#hookgatejobslate

  - name: hookgate-both-roles
    rules:
      - alert: HookgateKafkaDown
        expr: min by (namespace) (hookgate_edge_kafka_up or hookgate_consumer_dependency_up{service="kafka"}) == 0
        for: 3m
        labels: { severity: critical }
        annotations:
          summary: "An edge or a consumer cannot reach Kafka"
          runbook: docs/runbook.md#hookgatekafkadown

      - alert: HookgatePostgresDown
        expr: min by (namespace) (hookgate_consumer_dependency_up{service="postgres"}) == 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "A consumer cannot reach Postgres"
          runbook: docs/runbook.md#hookgatepostgresdown

      - alert: HookgateConfigRefused
        expr: hookgate_edge_config_reload_ok == 0 or hookgate_consumer_config_reload_ok == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} refuses the config on disk, and would not start again with it"
          runbook: docs/runbook.md#hookgateconfigrefused
