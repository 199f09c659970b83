-- name: passed_over
-- Of the rows that the fence left out: how far they are stored, and whether they are still ours,
-- and so were locked. The lock may even be that of an earlier try, which is yet to commit.
SELECT id, epoch, commit_seq, owner IS NOT NULL FROM everwatch.observers
WHERE id = ANY($2::bigint[]) AND last_owner = $1

-- name: blocked
-- The observers of whom someone else holds a row that they would write: by its key in the state or
-- among parked deadlines, or by its place in the inbox, which is the first if none is given.
WITH keys AS (
    SELECT * FROM unnest($1::bigint[], $2::text[]) u(observer, key)
), events AS (
    SELECT seq FROM keys k JOIN everwatch.inbox i ON i.observer = k.observer AND event_id = key
    UNION ALL
    SELECT coalesce(seq, (
        SELECT min(seq) FROM everwatch.inbox WHERE observer = id AND state = 'pending'
    )) FROM unnest($3::bigint[], $4::bigint[]) u(id, seq)
)
SELECT observer FROM keys k
WHERE (SELECT true FROM everwatch.state WHERE observer = k.observer AND key = k.key) AND NOT EXISTS (
    SELECT FROM everwatch.state WHERE observer = k.observer AND key = k.key FOR UPDATE SKIP LOCKED
)
UNION
SELECT observer FROM everwatch.inbox i WHERE seq = ANY (ARRAY(TABLE events))
  AND NOT EXISTS (SELECT FROM everwatch.inbox WHERE seq = i.seq FOR UPDATE SKIP LOCKED)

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

-- name: event_failed
UPDATE everwatch.inbox
SET failures = failures + 1, error = $3,
    state = CASE WHEN failures + 1 >= $4 THEN 'parked' ELSE state END
WHERE state || '' = 'pending' AND seq = coalesce(
    $2::bigint,
    (SELECT min(seq) FROM everwatch.inbox WHERE observer = $1 AND state = 'pending')
)
