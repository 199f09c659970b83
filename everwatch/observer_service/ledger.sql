-- name: fence
-- Locks the rows of the copies that are still current and have not had this batch already.
UPDATE everwatch.observers o SET commit_seq = $2, stateful = o.stateful OR u.stateful
FROM unnest($3::bigint[], $4::bigint[], $5::bool[]) u(id, epoch, stateful), LATERAL (
    SELECT id FROM everwatch.observers WHERE id = u.id FOR NO KEY UPDATE SKIP LOCKED
) free
WHERE o.id = free.id AND o.epoch = u.epoch AND o.owner IS NOT DISTINCT FROM $1 AND o.commit_seq < $2
RETURNING o.id, o.epoch

-- name: passed_over
-- Of the copies that the fence left out, those that are not stale. Either an earlier try stored
-- this batch, though its reply was lost, or else the row was locked.
SELECT id, epoch, commit_seq >= $2 FROM everwatch.observers
WHERE id = ANY($3::bigint[]) AND last_owner = $1 AND (commit_seq >= $2 OR owner IS NOT NULL)

-- name: write
WITH kept AS (
    INSERT INTO everwatch.state (observer, key, value)
    SELECT * FROM unnest($1::bigint[], $2::text[], $3::bytea[])
    ON CONFLICT (observer, key) DO UPDATE SET value = excluded.value
), dropped AS (
    DELETE FROM everwatch.state s USING unnest($4::bigint[], $5::text[]) u(observer, key)
    WHERE s.observer = u.observer AND s.key = u.key
)
UPDATE everwatch.inbox SET state = 'done', done_at = now(), body = '', error = NULL
WHERE seq = ANY($6::bigint[])

-- name: tried
-- After an order the count is the order's to set.
UPDATE everwatch.observers o
SET attempt = u.attempt, due_at = to_timestamp(date_part('epoch', now()) + u.wait),
    error = coalesce(u.error, o.error)
FROM unnest($1::bigint[], $2::int[], $3::float8[], $4::text[]) u(id, attempt, wait, error)
WHERE o.id = u.id AND NOT o.ordered

-- name: event_failed
UPDATE everwatch.inbox
SET failures = failures + 1, error = $3,
    state = CASE WHEN failures + 1 >= $4 THEN 'parked' ELSE state END
WHERE state || '' = 'pending' AND seq = coalesce(
    nullif($2::bigint, 0),
    (SELECT min(seq) FROM everwatch.inbox WHERE observer = $1 AND state = 'pending')
)

-- name: unsent
SELECT coalesce(max(id) - min(id), 0) FROM everwatch.outbox
