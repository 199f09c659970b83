-- name: beats
INSERT INTO everwatch.beats (observer, at, sent)
SELECT id, to_timestamp(at), to_timestamp($3::float8)
FROM unnest($1::bigint[], $2::float8[]) u(id, at)
WHERE (SELECT true FROM everwatch.beats WHERE observer = id FOR UPDATE SKIP LOCKED)
   OR (SELECT true FROM everwatch.beats WHERE observer = id) IS NULL
ON CONFLICT (observer) DO UPDATE SET at = excluded.at, sent = excluded.sent

-- name: logs
INSERT INTO everwatch.logs (observer, epoch, at, level, message, service)
SELECT id, epoch, to_timestamp(at), level, message, $1
FROM unnest($2::bigint[], $3::bigint[], $4::float8[], $5::text[], $6::text[])
    u(id, epoch, at, level, message)

-- name: trim_logs
DELETE FROM everwatch.logs WHERE ctid = ANY (ARRAY(
    SELECT old.ctid FROM unnest($1::bigint[]) u(id), LATERAL (
        SELECT id FROM everwatch.logs WHERE observer = u.id ORDER BY id DESC OFFSET $2 LIMIT 1
    ) edge, LATERAL (
        SELECT ctid FROM everwatch.logs
        WHERE observer = u.id AND id <= edge.id FOR UPDATE SKIP LOCKED
    ) old
))

-- name: unapplied
-- The reports that a manager would still accept.
SELECT o.id
FROM unnest($1::bigint[], $2::bigint[], $3::int[], $4::text[], $5::text[], $6::bool[])
    u(id, epoch, seq, status, reason, failing)
JOIN everwatch.observers o ON o.id = u.id
WHERE o.epoch = u.epoch AND o.seq < u.seq AND o.service IS NOT NULL AND NOT o.ordered
  AND (o.status, o.reason, o.failing) <> (u.status, u.reason, u.failing)
