-- name: columns
SELECT id, name, pool, status, reason, wanted, generation, ordered, owner, service, target, epoch,
       seq, ticket, attempt, date_part('epoch', due_at), burials, isolated,
       date_part('epoch', claimed_at), rerun, ending, ending_reason, follows, grave < 0
FROM everwatch.observers

-- name: names
SELECT id, name FROM everwatch.observers WHERE id = ANY($1::bigint[])

-- name: wait
SELECT FROM everwatch.observers WHERE id = ANY($1::bigint[]) ORDER BY id FOR UPDATE

-- name: store
-- Writes what the lifecycle decided, and appends it to the history.
WITH changed AS (
    UPDATE everwatch.observers o
    SET event = u.event, changes = o.changes + 1, status = u.status, reason = u.reason,
        wanted = u.wanted, generation = u.generation, ordered = u.ordered, owner = u.owner,
        service = u.service, target = u.target, seq = u.seq, ticket = u.ticket,
        attempt = u.attempt, due_at = to_timestamp(u.due_at), burials = u.burials,
        isolated = u.isolated, rerun = u.rerun, ending = u.ending, ending_reason = u.ending_reason,
        grave = CASE WHEN u.status = 'deleted' THEN o.id ELSE o.grave END,
        changed_at = CASE WHEN u.status = o.status THEN o.changed_at ELSE now() END
    FROM unnest(
        $1::bigint[], $2::text[], $3::text[], $4::text[], $5::text[], $6::bigint[], $7::bool[],
        $8::bigint[], $9::text[], $10::bigint[], $11::int[], $12::bigint[], $13::int[],
        $14::float8[], $15::int[], $16::bool[], $17::bool[], $18::text[], $19::text[]
    ) u(id, event, status, reason, wanted, generation, ordered, owner, service, target, seq, ticket,
        attempt, due_at, burials, isolated, rerun, ending, ending_reason)
    WHERE o.id = u.id
    RETURNING o.id, o.changes, o.event, o.status, o.reason, o.service, o.epoch, o.attempt
), {log}
SELECT id, changes FROM changed WHERE changes > $20

-- name: trim
DELETE FROM everwatch.history h USING unnest($1::bigint[], $2::bigint[]) u(id, n)
WHERE h.observer = u.id AND h.n <= u.n - $3
