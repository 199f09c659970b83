-- name: fence
-- Locks the rows of the copies that are still current, notes the number of each one's last entry,
-- and returns the number up to which they were stored before.
UPDATE everwatch.observers o
SET commit_seq = greatest(o.commit_seq, u.number), stateful = o.stateful OR u.stateful
FROM unnest($2::bigint[], $3::bigint[], $4::bigint[], $5::bool[]) u(id, epoch, number, stateful),
LATERAL (
    SELECT id, commit_seq FROM everwatch.observers WHERE id = u.id FOR NO KEY UPDATE SKIP LOCKED
) free
WHERE o.id = free.id AND o.epoch = u.epoch AND o.owner IS NOT DISTINCT FROM $1
RETURNING o.id, o.epoch, free.commit_seq

-- name: passed_over
-- Of the rows that the fence left out: how far they are stored, and whether they are still ours,
-- and so were locked. The lock may even be that of an earlier try, which is yet to commit.
SELECT id, epoch, commit_seq, owner IS NOT NULL FROM everwatch.observers
WHERE id = ANY($2::bigint[]) AND last_owner = $1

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
    $2::bigint,
    (SELECT min(seq) FROM everwatch.inbox WHERE observer = $1 AND state = 'pending')
)
