-- name: services
-- Unless $1, only each name's newest record, and an ended one only for an hour.
SELECT id, name, status, pool, version, host, pid, capacity, kinds, draining, started_at,
       on_broker, note, cpu, memory, lease_until > now() AS leased,
       (SELECT count(*) FROM everwatch.observers WHERE owner = s.id) AS running
FROM (
    SELECT *, row_number() OVER (PARTITION BY name ORDER BY id DESC) = 1 AS newest
    FROM everwatch.services
) s
WHERE $1 OR live_name IS NOT NULL OR (newest AND ended_at > now() - interval '1 hour')
ORDER BY name, id

-- name: kinds
SELECT info, pool, (
    SELECT count(*) FROM everwatch.services s
    WHERE live_name IS NOT NULL AND s.pool = k.pool AND k.name = ANY(s.kinds)
)
FROM everwatch.kinds k ORDER BY name, pool

-- name: statuses
SELECT pool, status, count(*), count(*) - count(owner) FROM everwatch.observers GROUP BY 1, 2

-- name: activity
SELECT minute, event, count FROM everwatch.activity
WHERE minute > now() - interval '1 hour' ORDER BY minute, event

-- name: outbox
SELECT count(*) FROM everwatch.outbox
