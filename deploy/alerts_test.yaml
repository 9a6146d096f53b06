# Run with `promtool test rules alerts_test.yaml`. Each case asks which alerts
# fire, or have fired, and for which job and environment.
rule_files: [alerts.yaml]
evaluation_interval: 1m
tests:
  - name: A failed scrape, or a gap in scraping, fires nothing on unchanged counters
    interval: 1m
    input_series:
      - series: 'millpond_dead_lettered_total{job="shop",instance="a",queue="q",cause="failed"}'
        values: '3+0x20 stale 3+0x15 _x12 3+0x20'
      - series: 'millpond_errors_total{job="shop",instance="a",queue="q",operation="dispatch"}'
        values: '3+0x20 stale 3+0x15 _x12 3+0x20'
      - series: 'up{job="shop",instance="a"}'
        values: '1+0x20 0 1+0x15 _x12 1+0x20'
    promql_expr_test:
      - eval_time: 70m
        expr: group by (alertname, job, env) (last_over_time(ALERTS{alertstate="firing"}[55m]))
        exp_samples: []

  - name: The first of a series fires, and so does each later one
    interval: 1m
    input_series:
      - series: 'millpond_dead_lettered_total{job="shop",instance="a",queue="q",cause="failed"}'
        values: '_x15 1+0x20 2+0x20'
      - series: 'millpond_errors_total{job="shop",instance="a",queue="q",operation="dispatch"}'
        values: '_x15 1+0x20 2+0x20'
      - series: 'up{job="shop",instance="a"}'
        values: '1+0x60'
    promql_expr_test:
      - eval_time: 16m
        expr: group by (alertname, job, env) (ALERTS{alertstate="firing"})
        exp_samples:
          - {labels: '{alertname="MillpondDeadLetters",job="shop"}', value: 1}
          - {labels: '{alertname="MillpondDispatchFaults",job="shop"}', value: 1}
      - eval_time: 30m
        expr: group by (alertname, job, env) (ALERTS{alertstate="firing"})
        exp_samples: []
      - eval_time: 38m
        expr: group by (alertname, job, env) (ALERTS{alertstate="firing"})
        exp_samples:
          - {labels: '{alertname="MillpondDeadLetters",job="shop"}', value: 1}
          - {labels: '{alertname="MillpondDispatchFaults",job="shop"}', value: 1}
      - eval_time: 55m
        expr: group by (alertname, job, env) (ALERTS{alertstate="firing"})
        exp_samples: []

  - name: The first after a restart fires, though the count is as before
    interval: 1m
    input_series:
      - series: 'millpond_dead_lettered_total{job="shop",instance="a",queue="q",cause="failed"}'
        values: '1+0x20 stale _x15 1+0x10'
      - series: 'millpond_errors_total{job="shop",instance="a",queue="q",operation="dispatch"}'
        values: '1+0x20 stale _x15 1+0x10'
      - series: 'up{job="shop",instance="a"}'
        values: '1+0x50'
    promql_expr_test:
      - eval_time: 30m
        expr: group by (alertname, job, env) (ALERTS{alertstate="firing"})
        exp_samples: []
      - eval_time: 38m
        expr: group by (alertname, job, env) (ALERTS{alertstate="firing"})
        exp_samples:
          - {labels: '{alertname="MillpondDeadLetters",job="shop"}', value: 1}
          - {labels: '{alertname="MillpondDispatchFaults",job="shop"}', value: 1}

  - name: Another environment does not hide a missing dispatcher
    interval: 1m
    input_series:
      - series: 'millpond_dispatchers{job="shop",env="live",instance="a",inbox="i"}'
        values: '1+0x10 stale'
      - series: 'millpond_dispatchers{job="shop",env="staging",instance="b",inbox="i"}'
        values: '1+0x30'
    promql_expr_test:
      - eval_time: 20m
        expr: group by (alertname, job, env) (ALERTS{alertstate="firing"})
        exp_samples:
          - {labels: '{alertname="MillpondNoDispatcher",job="shop",env="live"}', value: 1}

  - name: Nor does one that differs only in its job
    interval: 1m
    input_series:
      - series: 'millpond_dispatchers{job="live",instance="a",inbox="i"}'
        values: '1+0x10 0+0x20'
      - series: 'millpond_dispatchers{job="staging",instance="b",inbox="i"}'
        values: '1+0x30'
    promql_expr_test:
      - eval_time: 20m
        expr: group by (alertname, job, env) (ALERTS{alertstate="firing"})
        exp_samples:
          - {labels: '{alertname="MillpondNoDispatcher",job="live"}', value: 1}

  - name: The role may pass to another replica or job, until the last one stops
    interval: 1m
    input_series:
      - series: 'millpond_dispatchers{job="api",instance="a",inbox="i"}'
        values: '1+0x10 stale'
      - series: 'millpond_dispatchers{job="api",instance="b",inbox="i"}'
        values: '_x11 1+0x9 stale'
      - series: 'millpond_dispatchers{job="worker",instance="c",inbox="i"}'
        values: '_x20 1+0x20 stale'
    promql_expr_test:
      - eval_time: 40m
        expr: group by (alertname, job, env) (last_over_time(ALERTS{alertstate="firing"}[40m]))
        exp_samples: []
      - eval_time: 45m
        expr: group by (alertname, job, env) (ALERTS{alertstate="firing"})
        exp_samples:
          - {labels: '{alertname="MillpondNoDispatcher",job="api"}', value: 1}
          - {labels: '{alertname="MillpondNoDispatcher",job="worker"}', value: 1}

  - name: Every other alert fires for a sick environment, beside a healthy one
    interval: 1m
    input_series:
      - series: 'millpond_retried_total{env="live",queue="q",handler="h"}'
        values: '0+30x70'
      - series: 'millpond_retried_total{env="staging",queue="q",handler="h"}'
        values: '0+0x70'
      - series: 'millpond_delivered_total{env="live",queue="q",kind="retry"}'
        values: '0+60x70'
      - series: 'millpond_delivered_total{env="staging",queue="q",kind="retry"}'
        values: '0+6000x70'
      - series: 'millpond_lateness_seconds_bucket{env="live",queue="q",le="30"}'
        values: '0+0x70'
      - series: 'millpond_lateness_seconds_bucket{env="staging",queue="q",le="30"}'
        values: '0+6000x70'
      - series: 'millpond_lateness_seconds_bucket{env="live",queue="q",le="60"}'
        values: '0+9x70'
      - series: 'millpond_lateness_seconds_bucket{env="staging",queue="q",le="60"}'
        values: '0+6000x70'
      - series: 'millpond_lateness_seconds_bucket{env="live",queue="q",le="+Inf"}'
        values: '0+9x70'
      - series: 'millpond_lateness_seconds_bucket{env="staging",queue="q",le="+Inf"}'
        values: '0+6000x70'
      - series: 'millpond_connections{env="live",state="disconnected"}'
        values: '1+0x70'
      - series: 'millpond_connections{env="staging",state="disconnected"}'
        values: '0+0x70'
      - series: 'millpond_connections{env="live",state="blocked"}'
        values: '1+0x70'
      - series: 'millpond_connections{env="staging",state="blocked"}'
        values: '0+0x70'
      - series: 'millpond_connection_losses_total{env="live"}'
        values: '0+1x70'
      - series: 'millpond_connection_losses_total{env="staging"}'
        values: '2+0x70'
      - series: 'millpond_held_messages{env="live",destination="d"}'
        values: '9+0x70'
      - series: 'millpond_held_messages{env="staging",destination="d"}'
        values: '0+0x70'
      - series: 'millpond_parked_messages{env="live"}'
        values: '1+0x70'
      - series: 'millpond_parked_messages{env="staging"}'
        values: '0+0x70'
      - series: 'millpond_overdue_messages{env="live",inbox="i"}'
        values: '1+0x70'
      - series: 'millpond_overdue_messages{env="staging",inbox="i"}'
        values: '0+0x70'
      - series: 'millpond_inbox_candidates{env="live",inbox="i"}'
        values: '0+0x70'
      - series: 'millpond_inbox_candidates{env="staging",inbox="i"}'
        values: '2+0x70'
      - series: 'millpond_inbox_candidates{env="unused",inbox="i"}'
        values: '0+0x70'
      - series: 'millpond_keyed_messages{env="unused",inbox="i"}'
        values: '0+0x70'
      - series: 'millpond_dead_letters{env="live",queue="q"}'
        values: '1+0x70'
      - series: 'millpond_dead_letters{env="staging",queue="q"}'
        values: '0+0x70'
      - series: 'millpond_up{env="live",api="amqp"}'
        values: '0+0x70'
      - series: 'millpond_up{env="staging",api="amqp"}'
        values: '1+0x70'
    promql_expr_test:
      - eval_time: 65m
        expr: group by (alertname, job, env) (ALERTS{alertstate="firing"})
        exp_samples:
          - {labels: '{alertname="MillpondManyRetries",env="live"}', value: 1}
          - {labels: '{alertname="MillpondLate",env="live"}', value: 1}
          - {labels: '{alertname="MillpondDisconnected",env="live"}', value: 1}
          - {labels: '{alertname="MillpondBlocked",env="live"}', value: 1}
          - {labels: '{alertname="MillpondReconnecting",env="live"}', value: 1}
          - {labels: '{alertname="MillpondHeld",env="live"}', value: 1}
          - {labels: '{alertname="MillpondParked",env="live"}', value: 1}
          - {labels: '{alertname="MillpondOverdue",env="live"}', value: 1}
          - {labels: '{alertname="MillpondInboxUnattended",env="live"}', value: 1}
          - {labels: '{alertname="MillpondDeadLettersWaiting",env="live"}', value: 1}
          - {labels: '{alertname="MillpondCannotCount",env="live"}', value: 1}
