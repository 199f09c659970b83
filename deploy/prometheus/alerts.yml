# Every manager reports the whole fleet, so each rule takes the maximum over a job's instances.
# Give each installation a scrape job of its own, with a name that starts with "everwatch".
groups:
  - name: everwatch
    rules:
      - alert: EverwatchUnreachable
        expr: max by (job) (up{job=~"everwatch.*"}) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No manager can be scraped, so the other alerts are blind.
          description: Check the managers, Postgres and the scrape's token.

      - alert: EverwatchWaitingTooLong
        expr: max by (job, pool) (everwatch_longest_wait_seconds) > 120
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: An observer of pool {{ $labels.pool }} has waited over 2 minutes for a service.
          description: "`everwatch list --status created` gives the reason."

      - alert: EverwatchBrokerTrouble
        expr: min by (job, state) (everwatch_broker_trouble) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: RabbitMQ is in trouble ({{ $labels.state }}), so nothing starts, moves or is sent.
          description: "`everwatch services` says what is on hold."

      - alert: EverwatchInDoubt
        expr: max by (job, pool) (everwatch_observers_in_doubt) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Observers of pool {{ $labels.pool }} are on a service that may be dead.
          description: "`everwatch list --in-doubt` names them. They move once both servers are up."

      - alert: EverwatchFailing
        expr: max by (job, pool) (everwatch_observers_failing) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Observers of pool {{ $labels.pool }} are not working.
          description: "`everwatch list --failing` says why."

      - alert: EverwatchStalled
        expr: max by (job, pool) (everwatch_observers_stalled) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Observers of pool {{ $labels.pool }} get no data, and restarts have not helped.
          description: "`everwatch tail everwatch.observer.stalled` names them. Check their sources."

      - alert: EverwatchCrashLooping
        expr: max by (job, pool) (everwatch_observers_crash_looping) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Observers of pool {{ $labels.pool }} fail again and again.
          description: "`everwatch list --failing` names them."

      - alert: EverwatchFailed
        expr: max by (job, pool) (everwatch_observers{status="failed"}) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: Observers of pool {{ $labels.pool }} have given up.
          description: "`everwatch list --status failed` says why. Fix the cause, then restart them."

      - alert: EverwatchOutboxUnsent
        expr: max by (job) (everwatch_outbox_age_seconds) > 120
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Stored events have not reached the broker for over 2 minutes.
          description: Check that RabbitMQ is up, with no memory or disk alarm. The events are kept.

      - alert: EverwatchCompensationFailing
        expr: max by (job) (everwatch_compensations_failing) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: A rollout cannot undo its changes.
          description: The dashboard shows the error. The manager keeps trying.

      - alert: EverwatchNoSpareRoom
        expr: >-
          max by (job, pool) (everwatch_pool_survives_loss) == 0
          and max by (job, pool) (everwatch_pool_running) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Pool {{ $labels.pool }} could not lose one of its services.
          description: "`everwatch services` says why."

      - alert: EverwatchOneWitness
        expr: sum by (job, name) (max by (job, name, witness) (everwatch_service_witness)) < 2
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: Service {{ $labels.name }} has lost Postgres or the broker.
          description: If it loses the other too, it ends its observers. `everwatch services` says which.

      - alert: EverwatchInboxFilling
        expr: max by (job) (everwatch_inbox_fill_ratio) > 0.25
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: An inbox is over a quarter full. At its limit it will miss events.
          description: Resume, fix or stop its observer. The monitoring page says how to find it.

      - alert: EverwatchOversizedEvents
        expr: max by (job) (everwatch_oversized_events) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: Committed events were too large for the broker, and wait in everwatch.oversized.
          description: Raise max_message_size and send them again, or delete them.

      - alert: EverwatchEventsRefused
        expr: max by (job, reason) (increase(everwatch_refusals_total[10m])) > 0
        labels: {severity: critical}
        annotations:
          summary: Someone has missed events ({{ $labels.reason }}).
          description: The warnings of services and managers say more.
