-- name: candidates
SELECT s.stem, s.pattern, s.observer, o.owner,
    coalesce((SELECT fill >= 1 FROM everwatch.backlogs WHERE observer = o.id), false)
FROM everwatch.subscriptions s JOIN everwatch.observers o ON o.id = s.observer
WHERE s.stem = ANY($1::text[]) AND o.wanted <> 'stop' AND o.status <> 'completed'

-- name: share
WITH added AS (
    INSERT INTO everwatch.bodies (body) SELECT unnest($1::bytea[]) RETURNING id
)
SELECT id FROM added ORDER BY id

-- name: miss
INSERT INTO everwatch.misses (observer, count) SELECT * FROM unnest($1::bigint[], $2::bigint[])

-- name: deliver
INSERT INTO everwatch.inbox (observer, event_id, topic, body, source, time, shared, scope)
SELECT * FROM unnest(
    $1::bigint[], $2::text[], $3::text[], $4::bytea[], $5::text[], $6::float8[], $7::bigint[],
    $8::text[]
)
ON CONFLICT (observer, event_id, scope) DO NOTHING

-- name: patterns
SELECT o.id, o.spec ->> 'subscribes', k.info -> 'options' ->> 'subscribes', o.checked
FROM everwatch.observers o LEFT JOIN LATERAL (
    -- A pool that has had no service yet borrows the kind from another.
    SELECT info FROM everwatch.kinds WHERE name = o.kind ORDER BY pool <> o.pool, service DESC LIMIT 1
) k ON true
WHERE o.id = ANY($1::bigint[])

-- name: codes
SELECT min(id), code FROM everwatch.services WHERE live_name IS NOT NULL GROUP BY code

-- name: subscribed
SELECT observer FROM everwatch.subscriptions WHERE observer = ANY($1::bigint[])

-- name: subscribe
WITH gone AS (
    DELETE FROM everwatch.subscriptions
    WHERE observer = ANY($4::bigint[])
      AND (observer, pattern) NOT IN (SELECT * FROM unnest($1::bigint[], $2::text[]))
    RETURNING observer
), added AS (
    INSERT INTO everwatch.subscriptions (observer, pattern, stem)
    SELECT * FROM unnest($1::bigint[], $2::text[], $3::text[]) ON CONFLICT DO NOTHING
    RETURNING observer
)
UPDATE everwatch.fleet SET rebind = true
WHERE id = 1 AND (EXISTS (SELECT FROM gone) OR EXISTS (SELECT FROM added))
  -- The router holds this row while it binds, which may outlast an order's patience.
  AND set_config('lock_timeout', '0', true) = '0'
