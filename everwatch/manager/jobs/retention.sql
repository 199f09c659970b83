-- name: delete
-- One batch of a table's rows `t`, by one of the conditions below.
WITH gone AS (
    DELETE FROM everwatch.{table} WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM everwatch.{table} t WHERE {where} LIMIT $2 FOR UPDATE SKIP LOCKED
    )) RETURNING 1
)
SELECT count(*) FROM gone

-- name: history
-- An observer's last line stays, so that its history always gives its status.
at < now() - make_interval(secs => $1)
AND NOT EXISTS (SELECT FROM everwatch.observers o WHERE o.id = t.observer AND o.changes = t.n)

-- name: services
ended_at < now() - make_interval(secs => $1)

-- name: old
at < now() - make_interval(secs => $1)

-- name: activity
-- The row at time 0 holds the totals.
minute > to_timestamp(0) AND minute < now() - make_interval(secs => $1) - interval '1 minute'

-- name: rollout_steps
rollout = ANY (ARRAY(
    SELECT id FROM everwatch.rollouts
    WHERE status IN ('done', 'rolled_back') AND looked_at < now() - make_interval(secs => $1)
))

-- name: rollouts
status IN ('done', 'rolled_back') AND looked_at < now() - make_interval(secs => $1)
AND NOT EXISTS (SELECT FROM everwatch.rollout_steps WHERE rollout = t.id)

-- name: inbox
state = 'done' AND done_at < now() - make_interval(secs => $1)

-- name: unsubscribe
WITH gone AS (
    DELETE FROM everwatch.subscriptions WHERE ctid = ANY (ARRAY(
        SELECT s.ctid FROM everwatch.subscriptions s
        WHERE NOT EXISTS (SELECT FROM everwatch.observers WHERE id = s.observer AND grave = 0)
        LIMIT $1
    )) RETURNING 1
), flagged AS (
    UPDATE everwatch.fleet SET rebind = true WHERE id = 1 AND EXISTS (SELECT FROM gone)
)
SELECT count(*) FROM gone

-- name: expired
-- Not those that were deleted while a rollout is open, which may yet bring them back.
SELECT id FROM everwatch.observers
WHERE grave > 0 AND changed_at < least(now() - make_interval(secs => $1), (
    SELECT min(created_at) FROM everwatch.rollouts WHERE status IN ('running', 'compensating')
))
ORDER BY changed_at LIMIT $2 FOR UPDATE SKIP LOCKED

-- name: kinds
-- The records of services and observers are themselves kept for the retention.
DELETE FROM everwatch.kinds k
WHERE NOT EXISTS (
    SELECT FROM everwatch.services s WHERE s.pool = k.pool AND k.name = ANY(s.kinds)
) AND NOT EXISTS (SELECT FROM everwatch.observers o WHERE o.kind = k.name AND o.pool = k.pool)
