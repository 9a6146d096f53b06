# Prometheus alert rules for the metrics of observe/millprom.
# docs/runbook.md has a section for each.
groups:
  - name: millpond
    rules:
      - alert: MillpondDeadLetters
        # A series starts with its first dead letter, which increase() alone would miss.
        expr: |
          sum by (queue, cause) (
            increase(millpond_dead_lettered_total[10m]) > 0
            or (millpond_dead_lettered_total unless millpond_dead_lettered_total offset 10m)
          ) > 0
        labels:
          severity: warning
        annotations:
          summary: "Messages of {{ $labels.queue }} became dead letters ({{ $labels.cause }})"
          description: "Run `millpond dead list {{ $labels.queue }} --by-reason`."

      - alert: MillpondManyRetries
        expr: |
          sum by (queue) (rate(millpond_retried_total[5m]))
            / sum by (queue) (rate(millpond_delivered_total[5m])) > 0.25
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "Over a quarter of the deliveries from {{ $labels.queue }} fail"
          description: "They become dead letters when their attempts run out. See the handler's errors."

      - alert: MillpondLate
        expr: |
          histogram_quantile(0.99, sum by (queue, le) (rate(millpond_lateness_seconds_bucket[5m]))) > 30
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
        expr: |
          max by (inbox) (max_over_time(millpond_dispatchers[1d])) > 0
            unless sum by (inbox) (millpond_dispatchers) > 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "No program dispatches {{ $labels.inbox }}"
          description: "Its keyed messages are late until a publisher or subscriber of the topic runs. Run `millpond doctor`."

      - alert: MillpondDispatchFaults
        expr: |
          sum by (queue) (
            increase(millpond_errors_total{operation="dispatch"}[10m]) > 0
            or (millpond_errors_total{operation="dispatch"} unless millpond_errors_total offset 10m)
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
        expr: max by (job, destination) (millpond_held_messages) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "Messages are held for {{ $labels.destination }}"
          description: "It is missing, unbound or full. Run `millpond doctor`."

      - alert: MillpondParked
        expr: max by (job) (millpond_parked_messages) > 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "Messages are parked, and nothing mends them"
          description: "Part of the ladder is missing. Run `millpond repair`."

      - alert: MillpondOverdue
        expr: max by (job, inbox) (millpond_overdue_messages) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "Keyed messages of {{ $labels.inbox }} are overdue"
          description: "They have not come back to their dispatcher. Run `millpond doctor`."

      - alert: MillpondInboxUnattended
        expr: max by (job, inbox) (millpond_inbox_candidates) == 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "No client stands as dispatcher of {{ $labels.inbox }}"
          description: "Its keyed messages are late until a program of the topic, or `millpond serve`, runs."

      - alert: MillpondDeadLettersWaiting
        expr: max by (job, queue) (millpond_dead_letters) > 0
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.queue }} has had dead letters for an hour"
          description: "Requeue or purge them: see /dead/{{ $labels.queue }} on the dashboard."

      - alert: MillpondCannotCount
        expr: max by (job, api) (millpond_up) == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "The broker cannot be read over {{ $labels.api }}"
          description: "Gauges are missing, so their alerts cannot fire. Run `millpond status`."
