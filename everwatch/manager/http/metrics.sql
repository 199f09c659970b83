-- name: observers
-- One pass. `attempt` goes back to 0 only after a healthy run, so the last two counts hold still
-- while an observer alternates between running and retrying.
SELECT pool, status, count(*),
    date_part('epoch', now() - min(changed_at) FILTER (WHERE status = 'created' AND owner IS NULL))
        AS waited,
    count(*) FILTER (WHERE attempt > 0 AND left(error, 80) LIKE '%.Stalled: %') AS stalled,
    count(*) FILTER (
        WHERE attempt >= $1 OR (burials > $2 AND due_at > now() - interval '5 minutes')
    ) AS looping
FROM everwatch.observers WHERE grave < 1 GROUP BY 1, 2

-- name: totals
SELECT event, count FROM everwatch.activity WHERE minute = to_timestamp(0)

-- name: refusals
SELECT reason, count FROM everwatch.refusals

-- name: queues
SELECT
    greatest(
        0,
        date_part('epoch', now()) - (SELECT time FROM everwatch.outbox ORDER BY id LIMIT 1),
        date_part('epoch', now() - (SELECT at FROM everwatch.announcements ORDER BY id LIMIT 1))
    ) AS unsent_for,
    (SELECT coalesce(max(fill), 0) FROM everwatch.backlogs) AS fill,
    (SELECT count(*) FROM everwatch.oversized) AS oversized,
    count(*) FILTER (WHERE state = 'pending') AS pending,
    count(*) FILTER (WHERE state = 'parked') AS parked
FROM everwatch.inbox WHERE state <> 'done'

-- name: rollouts
SELECT count(*) FILTER (WHERE status = 'running') AS running,
    count(*) FILTER (WHERE status = 'compensating') AS compensating,
    count(*) FILTER (WHERE status = 'compensating' AND error IS NOT NULL) AS failing
FROM everwatch.rollouts
