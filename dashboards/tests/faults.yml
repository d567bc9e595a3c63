# Each check lists every alert that fires. Faults last from the 10th minute to the 30th.
rule_files: [../alerts.yml]
evaluation_interval: 1m

tests:
  - name: every edge of one installation goes away
    interval: 1m
    input_series:
      - series: 'hookgate_edge_kafka_up{namespace="live"}'
        values: 1x10 stale _x19 1x60
      - series: 'hookgate_edge_kafka_up{namespace="test"}'
        values: 1x90
      - series: 'hookgate_consumer_partitions{namespace="live"}'
        values: 12x90
      - series: 'hookgate_consumer_partitions{namespace="test"}'
        values: 12x90
    promql_expr_test:
      - expr: &firing 'count by (alertname) (ALERTS{alertstate="firing"})'
        eval_time: 9m
        exp_samples: []
      - { expr: *firing, eval_time: 25m, exp_samples: [{ labels: '{alertname="HookgateEdgeDown"}', value: 1 }] }
      - { expr: *firing, eval_time: 70m, exp_samples: [] }

  - name: one edge of two goes away
    interval: 1m
    input_series:
      - series: 'hookgate_edge_kafka_up{instance="a"}'
        values: 1x10 stale
      - series: 'hookgate_edge_kafka_up{instance="b"}'
        values: 1x90
      - series: 'hookgate_consumer_partitions'
        values: 12x90
    promql_expr_test:
      - { expr: *firing, eval_time: 25m, exp_samples: [] }

  - name: the consumer loses its partitions, and then goes away
    interval: 1m
    input_series:
      - series: 'hookgate_edge_kafka_up'
        values: 1x90
      - series: 'hookgate_consumer_partitions'
        values: 12x10 0x9 stale _x9 12x60
    promql_expr_test:
      - { expr: *firing, eval_time: 9m, exp_samples: [] }
      - { expr: *firing, eval_time: 18m, exp_samples: [{ labels: '{alertname="HookgateConsumerDown"}', value: 1 }] }
      - { expr: *firing, eval_time: 28m, exp_samples: [{ labels: '{alertname="HookgateConsumerDown"}', value: 1 }] }
      - { expr: *firing, eval_time: 70m, exp_samples: [] }

  - name: the edge loses Kafka
    interval: 1m
    input_series:
      - series: 'hookgate_edge_kafka_up'
        values: 1x10 0x19 1x60
      - series: 'hookgate_consumer_partitions'
        values: 12x90
      - series: 'hookgate_edge_requests_total{source="crm", result="kafka_unavailable"}'
        values: 0x10 10+10x19 200x60
    promql_expr_test:
      - { expr: *firing, eval_time: 9m, exp_samples: [] }
      - expr: *firing
        eval_time: 25m
        exp_samples:
          - { labels: '{alertname="HookgateKafkaDown"}', value: 1 }
          - { labels: '{alertname="HookgateAnswering503"}', value: 1 }
      - { expr: *firing, eval_time: 70m, exp_samples: [] }

  - name: the consumer loses Kafka
    interval: 1m
    input_series:
      - series: 'hookgate_consumer_dependency_up{service="kafka"}'
        values: 1x10 0x19 1x60
    promql_expr_test:
      - { expr: *firing, eval_time: 9m, exp_samples: [] }
      - { expr: *firing, eval_time: 25m, exp_samples: [{ labels: '{alertname="HookgateKafkaDown"}', value: 1 }] }
      - { expr: *firing, eval_time: 70m, exp_samples: [] }

  - name: a broker fails over
    interval: 1m
    input_series:
      - series: 'hookgate_edge_requests_total{source="crm", result="kafka_unavailable"}'
        values: 0x10 500x60
    promql_expr_test:
      - { expr: *firing, eval_time: 12m, exp_samples: [] }
      - { expr: *firing, eval_time: 14m, exp_samples: [] }
      - { expr: *firing, eval_time: 16m, exp_samples: [] }

  - name: the consumer loses Postgres
    interval: 1m
    input_series:
      - series: 'hookgate_consumer_dependency_up{service="postgres"}'
        values: 1x10 0x19 1x60
      - series: 'hookgate_consumer_lag_seconds{source="crm"}'
        values: 0x10 60+60x19 0x60
      - series: 'hookgate_consumer_retention_seconds{source="crm"}'
        values: 604800x90
    promql_expr_test:
      - { expr: *firing, eval_time: 9m, exp_samples: [] }
      - expr: *firing
        eval_time: 25m
        exp_samples:
          - { labels: '{alertname="HookgatePostgresDown"}', value: 1 }
          - { labels: '{alertname="HookgateLag"}', value: 1 }
      - { expr: *firing, eval_time: 70m, exp_samples: [] }

  - name: lag eats into a short retention
    interval: 1m
    input_series:
      - series: 'hookgate_consumer_lag_seconds{source="crm"}'
        values: 0x10 60+60x19 0x60
      - series: 'hookgate_consumer_retention_seconds{source="crm"}'
        values: 1800x90
    promql_expr_test:
      - { expr: *firing, eval_time: 9m, exp_samples: [] }
      - expr: *firing
        eval_time: 25m
        exp_samples:
          - { labels: '{alertname="HookgateLag"}', value: 1 }
          - { labels: '{alertname="HookgateLagNearRetention"}', value: 1 }
      - { expr: *firing, eval_time: 70m, exp_samples: [] }

  - name: lag on a topic that keeps everything
    interval: 1m
    input_series:
      - series: 'hookgate_consumer_lag_seconds{source="crm"}'
        values: 0x10 9999999x19 0x60
      - series: 'hookgate_consumer_retention_seconds{source="crm"}'
        values: 0x90
    promql_expr_test:
      - { expr: *firing, eval_time: 9m, exp_samples: [] }
      - { expr: *firing, eval_time: 25m, exp_samples: [{ labels: '{alertname="HookgateLag"}', value: 1 }] }
      - { expr: *firing, eval_time: 70m, exp_samples: [] }

  - name: the edge is full
    interval: 1m
    input_series:
      - series: 'hookgate_edge_requests_total{source="crm", result="full"}'
        values: 0x10 10+10x19 200x60
    promql_expr_test:
      - { expr: *firing, eval_time: 9m, exp_samples: [] }
      - { expr: *firing, eval_time: 25m, exp_samples: [{ labels: '{alertname="HookgateEdgeFull"}', value: 1 }] }
      - { expr: *firing, eval_time: 70m, exp_samples: [] }

  - name: a source passes its rate limit
    interval: 1m
    input_series:
      - series: 'hookgate_edge_requests_total{source="crm", result="rate_limited"}'
        values: 0x10 10+10x19 200x60
    promql_expr_test:
      - { expr: *firing, eval_time: 9m, exp_samples: [] }
      - { expr: *firing, eval_time: 25m, exp_samples: [{ labels: '{alertname="HookgateRateLimited"}', value: 1 }] }
      - { expr: *firing, eval_time: 70m, exp_samples: [] }

  - name: the spool refuses one event
    interval: 1m
    input_series:
      - series: 'hookgate_edge_requests_total{source="crm", result="spool_unavailable"}'
        values: 0x10 1x80
    promql_expr_test:
      - { expr: *firing, eval_time: 9m, exp_samples: [] }
      - { expr: *firing, eval_time: 11m, exp_samples: [{ labels: '{alertname="HookgateSpoolRefusing"}', value: 1 }] }
      - { expr: *firing, eval_time: 70m, exp_samples: [] }

  - name: the spool fills fast
    interval: 1m
    input_series:
      - series: 'hookgate_edge_spool_bytes'
        values: 0x10 30+30x19 0x60
      - series: 'hookgate_edge_spool_max_bytes'
        values: 1000x90
    promql_expr_test:
      - { expr: *firing, eval_time: 9m, exp_samples: [] }
      - { expr: *firing, eval_time: 20m, exp_samples: [{ labels: '{alertname="HookgateSpoolFilling"}', value: 1 }] }
      - { expr: *firing, eval_time: 32m, exp_samples: [] }

  - name: the spool stays over half full
    interval: 1m
    input_series:
      - series: 'hookgate_edge_spool_bytes'
        values: 0x10 600x19 0x60
      - series: 'hookgate_edge_spool_max_bytes'
        values: 1000x90
    promql_expr_test:
      - { expr: *firing, eval_time: 9m, exp_samples: [] }
      - { expr: *firing, eval_time: 29m, exp_samples: [{ labels: '{alertname="HookgateSpoolFilling"}', value: 1 }] }
      - { expr: *firing, eval_time: 70m, exp_samples: [] }

  - name: a few events stay in the spool
    interval: 1m
    input_series:
      - series: 'hookgate_edge_spool_events'
        values: 0x10 3x19 0x60
      - series: 'hookgate_edge_spool_bytes'
        values: 0x10 3x19 0x60
      - series: 'hookgate_edge_spool_max_bytes'
        values: 1000x90
    promql_expr_test:
      - { expr: *firing, eval_time: 9m, exp_samples: [] }
      - { expr: *firing, eval_time: 29m, exp_samples: [{ labels: '{alertname="HookgateSpoolNotDraining"}', value: 1 }] }
      - { expr: *firing, eval_time: 70m, exp_samples: [] }

  - name: one selector misses often, another seldom
    interval: 1m
    input_series:
      - series: 'hookgate_edge_events_total{source="crm"}'
        values: 0+20x90
      - series: 'hookgate_edge_selector_misses_total{source="crm", selector="version"}'
        values: 0x10 10+10x19 200x60
      - series: 'hookgate_edge_selector_misses_total{source="crm", selector="state"}'
        values: 0+0.1x90
    promql_expr_test:
      - { expr: *firing, eval_time: 9m, exp_samples: [] }
      - { expr: *firing, eval_time: 30m, exp_samples: [{ labels: '{alertname="HookgateSelectorMisses"}', value: 1 }] }
      - { expr: *firing, eval_time: 70m, exp_samples: [] }

  - name: the consumer of a paused source restarts now and then
    interval: 1m
    input_series:
      - series: 'hookgate_consumer_source_paused{source="crm"}'
        values: 0x10 1 1 1 0 1 1 1 0 1 1 1 0 1 1 1 0 1 1 1 1 0x60
    promql_expr_test:
      - { expr: *firing, eval_time: 9m, exp_samples: [] }
      - { expr: *firing, eval_time: 25m, exp_samples: [{ labels: '{alertname="HookgateSourcePaused"}', value: 1 }] }
      - { expr: *firing, eval_time: 70m, exp_samples: [] }

  - name: a lock holds up one source for half an hour, and another for a moment
    interval: 1m
    input_series:
      - series: 'hookgate_consumer_source_stalled_seconds{source="crm", cause="locked", holder="pid 7"}'
        values: _x10 60+60x29 stale
      - series: 'hookgate_consumer_source_stalled_seconds{source="shop", cause="locked", holder="pid 8"}'
        values: _x20 60 120 stale
    promql_expr_test:
      - { expr: *firing, eval_time: 13m, exp_samples: [] }
      - { expr: *firing, eval_time: 70m, exp_samples: [] }
    alert_rule_test:
      - alertname: HookgateSourceStalled
        eval_time: 21m
        exp_alerts:
          - exp_labels: { severity: critical, source: crm, cause: locked, holder: pid 7 }
            exp_annotations:
              summary: "crm has made no progress for 12m 0s: locked by pid 7"
              runbook: docs/runbook.md#hookgatesourcestalled

  - name: a row waits for two hours
    interval: 1m
    input_series:
      - series: 'hookgate_consumer_rows_waiting_seconds{source="crm"}'
        values: 0+60x120 0x30
    promql_expr_test:
      - { expr: *firing, eval_time: 50m, exp_samples: [] }
      - { expr: *firing, eval_time: 90m, exp_samples: [{ labels: '{alertname="HookgateRowsWaiting"}', value: 1 }] }
      - { expr: *firing, eval_time: 140m, exp_samples: [] }

  - name: two consumers count the same dead letter
    interval: 1m
    input_series:
      - series: 'hookgate_consumer_dead_letters_waiting{source="crm", instance="a"}'
        values: 0x10 1x19 0x60
      - series: 'hookgate_consumer_dead_letters_waiting{source="crm", instance="b"}'
        values: 0x10 1x19 0x60
    promql_expr_test:
      - { expr: *firing, eval_time: 9m, exp_samples: [] }
      - { expr: *firing, eval_time: 25m, exp_samples: [{ labels: '{alertname="HookgateDeadLetters"}', value: 1 }] }
      - { expr: *firing, eval_time: 70m, exp_samples: [] }

  - name: a handler refuses every call, which is no matter for the API alert
    interval: 1m
    input_series:
      - series: 'hookgate_consumer_calls_total{source="crm", queue="mail", result="unauthorized"}'
        values: 0x10 10+10x19 200x60
      - series: 'hookgate_consumer_calls_total{source="crm", queue="mail", result="ok"}'
        values: 0+10x10 100x19 110+10x60
    promql_expr_test:
      - { expr: *firing, eval_time: 9m, exp_samples: [] }
      - { expr: *firing, eval_time: 30m, exp_samples: [{ labels: '{alertname="HookgateHandlerFailing"}', value: 1 }] }
      - { expr: *firing, eval_time: 70m, exp_samples: [] }

  - name: a handler fails now and then
    interval: 1m
    input_series:
      - series: 'hookgate_consumer_calls_total{source="crm", queue="mail", result="failed"}'
        values: 0+1x90
      - series: 'hookgate_consumer_calls_total{source="crm", queue="mail", result="ok"}'
        values: 0+20x90
    promql_expr_test:
      - { expr: *firing, eval_time: 40m, exp_samples: [] }

  - name: the provider's API refuses one tenant's token
    interval: 1m
    input_series:
      - series: 'hookgate_consumer_calls_total{source="crm", queue="fetch", result="unauthorized"}'
        values: 0x10 1+1x19 20x60
      - series: 'hookgate_consumer_calls_total{source="crm", queue="fetch", result="ok"}'
        values: 0+100x90
    promql_expr_test:
      - { expr: *firing, eval_time: 9m, exp_samples: [] }
      - { expr: *firing, eval_time: 12m, exp_samples: [{ labels: '{alertname="HookgateApiUnauthorized"}', value: 1 }] }
      - { expr: *firing, eval_time: 70m, exp_samples: [] }

  - name: a quiet source's token stays refused between retries
    interval: 1m
    input_series:
      - series: 'hookgate_consumer_calls_total{source="crm", queue="fetch", result="unauthorized"}'
        values: 0x10 1x80
      - series: 'hookgate_consumer_calls_total{source="crm", queue="fetch", result="ok"}'
        values: 0x65 1x25
    promql_expr_test:
      - { expr: *firing, eval_time: 9m, exp_samples: [] }
      - { expr: *firing, eval_time: 55m, exp_samples: [{ labels: '{alertname="HookgateApiUnauthorized"}', value: 1 }] }
      - { expr: *firing, eval_time: 70m, exp_samples: [] }

  - name: jobs pile up
    interval: 1m
    input_series:
      - series: 'hookgate_consumer_jobs_overdue_seconds{source="crm", queue="mail"}'
        values: 0x10 900x19 0x60
    promql_expr_test:
      - { expr: *firing, eval_time: 9m, exp_samples: [] }
      - { expr: *firing, eval_time: 25m, exp_samples: [{ labels: '{alertname="HookgateJobsLate"}', value: 1 }] }
      - { expr: *firing, eval_time: 70m, exp_samples: [] }

  - name: the edge refuses a new config
    interval: 1m
    input_series:
      - series: 'hookgate_edge_config_reload_ok'
        values: 1x10 0x19 1x60
    promql_expr_test:
      - { expr: *firing, eval_time: 9m, exp_samples: [] }
      - { expr: *firing, eval_time: 25m, exp_samples: [{ labels: '{alertname="HookgateConfigRefused"}', value: 1 }] }
      - { expr: *firing, eval_time: 70m, exp_samples: [] }

  - name: the consumer refuses a new config
    interval: 1m
    input_series:
      - series: 'hookgate_consumer_config_reload_ok'
        values: 1x10 0x19 1x60
    promql_expr_test:
      - { expr: *firing, eval_time: 9m, exp_samples: [] }
      - { expr: *firing, eval_time: 25m, exp_samples: [{ labels: '{alertname="HookgateConfigRefused"}', value: 1 }] }
      - { expr: *firing, eval_time: 70m, exp_samples: [] }
