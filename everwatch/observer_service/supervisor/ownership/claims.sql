-- name: claim
-- Takes rows by their tickets, or restarts rows that we own at a known epoch. Repeating it
-- changes nothing more, and `inspect` then finds what the first try did. One that must wait for a
-- runner to start is not `processing` until that runner says so.
WITH me AS (
    SELECT id, name, pool, kinds FROM everwatch.services
    WHERE id = $1 AND live_name IS NOT NULL FOR KEY SHARE
), changed AS (
    UPDATE everwatch.observers o
    SET owner = me.id, last_owner = me.id, service = me.name, epoch = o.epoch + 1, seq = 0,
        commit_seq = 0, ordered = false, isolated = o.isolated OR u.isolate,
        target = CASE WHEN o.owner IS NOT NULL THEN o.target END,
        claimed_at = now(), changed_at = now(), changes = o.changes + 1,
        event = CASE WHEN o.last_owner <> me.id THEN 'moved' ELSE 'started' END,
        (status, reason) = (
            SELECT
                CASE WHEN o.due_at > now() THEN 'retrying'
                     WHEN budget IS NOT NULL OR cold THEN 'created' ELSE 'processing' END,
                CASE WHEN o.due_at > now() AND o.attempt = 0
                         THEN 'backing off: ' || o.burials || ' services in a row died under it'
                     WHEN o.due_at > now()
                         THEN 'backing off after ' || o.attempt || ' failures; see its last error'
                     WHEN budget IS NOT NULL THEN 'waiting for budget ' || budget
                     WHEN cold THEN concat('waiting for its runner to start', ': ' || u.note)
                     ELSE 'running' END
            FROM (
                SELECT coalesce(o.spec ->> 'budget', $7::jsonb ->> o.kind) AS budget,
                    NOT $8 OR o.isolated OR u.note IS NOT NULL OR coalesce(
                        o.spec ->> 'isolation' = 'process', o.kind = ANY($9::text[])
                    ) AS cold
                OFFSET 0
            ) waits
        )
    FROM me, unnest($2::bigint[], $3::bigint[], $4::bigint[], $5::text[], $6::bool[])
        u(id, ticket, epoch, note, isolate), LATERAL (
            SELECT id FROM everwatch.observers
            WHERE id = u.id AND (owner IS NULL OR u.epoch IS NOT NULL) FOR NO KEY UPDATE SKIP LOCKED
        ) free
    WHERE o.id = free.id AND o.wanted = 'run' AND o.ending IS NULL AND o.kind = ANY(me.kinds)
      AND CASE WHEN u.epoch IS NULL THEN o.owner IS NULL AND o.ticket = u.ticket
               ELSE o.owner = me.id AND o.epoch = u.epoch END
      AND o.pool IS NOT DISTINCT FROM me.pool
    RETURNING o.*
), {log}
SELECT {claimed} FROM changed

-- name: claimed
id, epoch, name, kind, spec::text, attempt,
coalesce(greatest(0, date_part('epoch', due_at - now())), 0), status = 'processing',
CASE WHEN epoch = trace_epoch + 1 THEN trace END, isolated, stateful

-- name: inspect
SELECT owner, ticket, ordered, {claimed} FROM everwatch.observers WHERE id = ANY($1::bigint[])

-- name: buried
SELECT id FROM unnest($1::bigint[]) u(id)
WHERE NOT EXISTS (SELECT FROM everwatch.services WHERE id = u.id AND live_name IS NOT NULL)

-- name: sizes
SELECT observer, sum(length(value) + 200) FROM everwatch.state WHERE observer = ANY($1::bigint[])
GROUP BY observer

-- name: state
SELECT observer, key, value FROM everwatch.state WHERE observer = ANY($1::bigint[])

-- name: void
-- The message is about to be dropped. Whoever next frees or places the row issues a new ticket.
-- A locked row keeps its ticket, which is then like one whose message was lost.
UPDATE everwatch.observers o
SET ticket = NULL, target = CASE WHEN o.owner IS NOT NULL THEN o.target END
FROM unnest($1::bigint[], $2::bigint[]) u(id, ticket), LATERAL (
    SELECT id FROM everwatch.observers WHERE id = u.id FOR NO KEY UPDATE SKIP LOCKED
) free
WHERE o.id = free.id AND o.ticket = u.ticket
RETURNING o.id

-- name: reissue
UPDATE everwatch.observers o SET ticket = u.ticket
FROM unnest($2::bigint[], $3::bigint[], $4::bigint[]) u(id, epoch, ticket), LATERAL (
    SELECT id FROM everwatch.observers WHERE id = u.id FOR NO KEY UPDATE SKIP LOCKED
) free
WHERE o.id = free.id AND o.epoch = u.epoch AND o.owner IS NOT DISTINCT FROM $1
RETURNING o.id, o.ticket

-- name: orders
SELECT id, epoch FROM everwatch.observers WHERE ordered AND owner IS NOT DISTINCT FROM $1

-- name: owned
SELECT id, epoch FROM everwatch.observers WHERE owner = $1
