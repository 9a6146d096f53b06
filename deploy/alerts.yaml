# Prometheus alert rules for the metrics of observe/millprom.
# docs/runbook.md has a section for each, and alerts_test.yaml their tests.
#
# The rules add replicas up with `without (instance, pod)`. Every other label of
# a target stays, so one environment neither hides another nor is taken for it.
groups:
  - name: millpond
    rules:
      - alert: MillpondDeadLetters
        # A series starts with its first dead letter, which increase() alone would miss. It
        # is new if the day before lacks it, or if a scrape that worked lacked it (a restart).
        expr: |
          sum without (instance, pod, topic, handler) (
            increase(millpond_dead_lettered_total[10m]) > 0
            or (millpond_dead_lettered_total unless last_over_time(millpond_dead_lettered_total[1d] offset 10m))
            or (millpond_dead_lettered_total unless millpond_dead_lettered_total offset 10m
              and on (job, instance) up offset 10m == 1)
          ) > 0
        labels:
          severity: warning
        annotations:
          summary: "Messages of {{ $labels.queue }} became dead letters ({{ $labels.cause }})"
          description: "Run `millpond dead list {{ $labels.queue }} --by-reason`."

      - alert: MillpondManyRetries
        expr: |
          sum without (instance, pod, topic, handler) (rate(millpond_retried_total[5m]))
            / sum without (instance, pod, topic, kind) (rate(millpond_delivered_total[5m])) > 0.25
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "Over a quarter of the deliveries from {{ $labels.queue }} fail"
          description: "They become dead letters when their attempts run out. See the handler's errors."

      - alert: MillpondLate
        expr: |
          histogram_quantile(0.99, sum without (instance, pod, topic) (rate(millpond_lateness_seconds_bucket[5m]))) > 30
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "Delayed messages of {{ $labels.queue }} are over 30 s late"
          description: "The queue has a backlog, or messages were held. Run `millpond doctor`."

      - alert: MillpondDisconnected
        expr: millpond_connections{state="disconnected"} > 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "A {{ $labels.role }} connection cannot reach RabbitMQ"
          description: "It reconnects by itself. Check the broker and the network."

      - alert: MillpondBlocked
        expr: millpond_connections{state="blocked"} > 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "RabbitMQ blocks a {{ $labels.role }} connection"
          description: "A memory or disk alarm stops publishes and retries. Run `millpond doctor`."

      - alert: MillpondReconnecting
        expr: increase(millpond_connection_losses_total[15m]) > 5
        labels:
          severity: warning
        annotations:
          summary: "A {{ $labels.role }} connection keeps being lost"
          description: "Each loss delivers the messages in hand again. See the broker's log."

      - alert: MillpondNoDispatcher
        # A program that has stopped reports nothing, so this looks at the last day's inboxes.
        # The role may have passed to another job of the same environment. The last clause allows
        # for that: the inbox's name has as many dispatchers as it steadily had, one an environment.
        expr: |
          max without (instance, pod) (max_over_time(millpond_dispatchers[1d])) > 0
            unless sum without (instance, pod) (millpond_dispatchers) > 0
            unless on (inbox) (sum by (inbox) (millpond_dispatchers) > 0)
              >= max_over_time(min_over_time(sum by (inbox) (millpond_dispatchers)[3m:1m])[1d:1m])
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "No program dispatches {{ $labels.inbox }}"
          description: "Its keyed messages are late until a publisher or subscriber of the topic runs. Run `millpond doctor`."

      - alert: MillpondDispatchFaults
        # A new series is found as in MillpondDeadLetters.
        expr: |
          sum without (instance, pod) (
            increase(millpond_errors_total{operation="dispatch"}[10m]) > 0
            or (millpond_errors_total{operation="dispatch"} unless last_over_time(millpond_errors_total{operation="dispatch"}[1d] offset 10m))
            or (millpond_errors_total{operation="dispatch"} unless millpond_errors_total{operation="dispatch"} offset 10m
              and on (job, instance) up offset 10m == 1)
          ) > 0
        labels:
          severity: warning
        annotations:
          summary: "The dispatcher of {{ $labels.queue }} reports faults"
          description: "An index was lost, a message was unreadable, or the broker refused something. See the program's log."

  # These need `millpond serve`, or millprom.NewCollector in a program.
  - name: millpond-gauges
    rules:
      - alert: MillpondHeld
        # A busy lane has a few at any instant, but seldom at every scrape.
        expr: max without (instance, pod) (millpond_held_messages) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "Messages are held for {{ $labels.destination }}"
          description: "It is missing, unbound or full. Run `millpond doctor`."

      - alert: MillpondParked
        expr: max without (instance, pod) (millpond_parked_messages) > 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "Messages are parked, and nothing mends them"
          description: "Part of the ladder is missing. Run `millpond repair`."

      - alert: MillpondOverdue
        expr: max without (instance, pod) (millpond_overdue_messages) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "Keyed messages of {{ $labels.inbox }} are overdue"
          description: "They have not come back to their dispatcher. Run `millpond doctor`."

      - alert: MillpondInboxUnattended
        # An inbox that came with an export, and has no keys, needs no dispatcher.
        expr: |
          max without (instance, pod) (millpond_inbox_candidates) == 0
            unless max without (instance, pod) (millpond_keyed_messages) == 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "No client stands as dispatcher of {{ $labels.inbox }}"
          description: "Its keyed messages are late until a program of the topic, or `millpond serve`, runs."

      - alert: MillpondDeadLettersWaiting
        expr: max without (instance, pod) (millpond_dead_letters) > 0
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.queue }} has had dead letters for an hour"
          description: "Requeue or purge them: see /dead/{{ $labels.queue }} on the dashboard."

      - alert: MillpondCannotCount
        expr: max without (instance, pod) (millpond_up) == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "The broker cannot be read over {{ $labels.api }}"
          description: "Gauges are missing, so their alerts cannot fire. Run `millpond status`."
