-- name: look
-- Adds the time since the last look, unless that is more than $2 seconds. A move that fails is
-- rolled back, and so leaves its error standing.
UPDATE everwatch.rollouts
SET looked_at = clock_timestamp(), error = NULL, waited = waited + CASE
    WHEN clock_timestamp() - looked_at < make_interval(secs => $2)
    THEN date_part('epoch', clock_timestamp() - looked_at) ELSE 0 END
WHERE id = $1 AND status IN ('running', 'compensating')
RETURNING status, options, waited

-- name: set
UPDATE everwatch.rollouts SET status = $2, reason = $3, waited = $4 WHERE id = $1

-- name: at_fault
UPDATE everwatch.rollouts SET at_fault = $2 WHERE id = $1

-- name: rolled_back
UPDATE everwatch.rollouts SET status = 'rolled_back' WHERE id = $1

-- name: error
UPDATE everwatch.rollouts SET error = $2 WHERE id = $1

-- name: relapsed
-- Earlier batches must stay healthy. It starts from the few that fail, not from every step.
UPDATE everwatch.rollout_steps SET state = 'applied'
WHERE rollout = $1 AND state = 'healthy' AND observer = ANY (ARRAY(
    SELECT coalesce(head, CASE WHEN standby THEN twin ELSE id END)
    FROM everwatch.observers WHERE (status = 'failed' OR attempt > 0) AND grave = 0
    UNION ALL
    SELECT coalesce(head, CASE WHEN standby THEN twin ELSE id END)
    FROM everwatch.observers WHERE failing
))

-- name: worst
-- Of the batch's observers that are not healthy yet, the few that are furthest from it. Services
-- write `attempt` and `due_at` themselves, so those are true even while reports lag.
SELECT o.id, o.name, o.status, o.reason, count(*) OVER () AS late,
       s.action <> 'prune' AND NOT o.ordered AND (o.status = 'failed' OR o.attempt >= $3) AS broken
FROM everwatch.rollout_steps s,
LATERAL (SELECT id, twin, generation FROM everwatch.observers WHERE id = s.observer OFFSET 0) own,
LATERAL (
    SELECT * FROM everwatch.observers WHERE id = own.id AND status <> 'group'
    UNION ALL SELECT * FROM everwatch.observers WHERE id = own.twin
    UNION ALL SELECT * FROM everwatch.observers WHERE head = own.id
    OFFSET 0
) o
WHERE s.rollout = $1 AND s.state = 'applied' AND s.action <> 'relabel'
  AND own.generation = s.generation AND o.status NOT IN ('paused', 'completed', 'deleted')
  AND (o.status <> 'inactive' OR o.ordered)
  AND NOT (
      o.status = 'processing' AND NOT (o.ordered OR o.owed OR o.failing)
      AND greatest(o.changed_at, o.claimed_at, o.due_at) <= now() - make_interval(secs => $2)
      AND o.owner = ANY (ARRAY(
          SELECT id FROM everwatch.services WHERE live_name IS NOT NULL AND lease_until > now()
      ))
  )
ORDER BY broken DESC, o.attempt DESC, o.failing DESC, s.n LIMIT 20

-- name: passed
UPDATE everwatch.rollout_steps SET state = 'healthy' WHERE rollout = $1 AND state = 'applied'

-- name: applied
-- Every step exists. As an UPDATE's join it would read the whole rollout for each of them.
INSERT INTO everwatch.rollout_steps
    (rollout, n, name, action, observer, paused, ending, ending_reason, generation)
SELECT $1, u.*, (SELECT generation FROM everwatch.observers WHERE id = u.observer)
FROM unnest($2::int[], $3::text[], $4::text[], $5::bigint[], $6::bool[], $7::text[], $8::text[])
    u(n, name, action, observer, paused, ending, ending_reason)
ON CONFLICT (rollout, n) DO UPDATE
SET state = 'applied', observer = excluded.observer, paused = excluded.paused,
    ending = excluded.ending, ending_reason = excluded.ending_reason,
    generation = excluded.generation

-- name: endings
SELECT u.heir, o.ending, o.ending_reason
FROM unnest($1::bigint[], $2::bigint[]) u(heir, id) JOIN everwatch.observers o ON o.id = u.id
