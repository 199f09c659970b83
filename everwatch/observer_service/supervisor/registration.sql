-- name: register
INSERT INTO everwatch.services
    (name, live_name, pool, version, host, pid, capacity, kinds, draining, lease_until,
     key_ids, code, offers)
VALUES ($1, $1, $2, $3, $4, $5, $6, $7, coalesce(
    -- A drain outlasts a new registration by the same process.
    (SELECT draining FROM everwatch.services WHERE id = $9), false
), now() + make_interval(secs => $8), $10, $11, $12::text::json)
ON CONFLICT (live_name) DO NOTHING
RETURNING id

-- name: secret_schema
UPDATE everwatch.kinds SET secret_schemas = array_append(secret_schemas, $3)
WHERE name = $1 AND pool = $2 AND $3 <> ALL(secret_schemas)

-- name: holder
SELECT renewals, host, pid FROM everwatch.services WHERE live_name = $1

-- name: kinds
-- Records the kinds, and returns the observers whose kind now subscribes to something else.
WITH given AS (
    SELECT * FROM unnest($3::text[], $4::json[]) u(name, info) ORDER BY name
), pool AS (
    INSERT INTO everwatch.pools (name) VALUES ($1) ON CONFLICT DO NOTHING
), recorded AS (
    INSERT INTO everwatch.kinds (name, pool, info, service) SELECT name, $1, info, $2 FROM given
    ON CONFLICT (name, pool) DO UPDATE SET info = excluded.info, service = excluded.service
), changed AS (
    SELECT ARRAY(
        SELECT name FROM given g JOIN everwatch.kinds k USING (name)
        WHERE k.pool = $1 AND k.info -> 'options' ->> 'subscribes'
            IS DISTINCT FROM g.info -> 'options' ->> 'subscribes'
    ) AS names
)
SELECT unnest(CASE WHEN names = '{}' THEN '{}' ELSE ARRAY(
    SELECT id FROM everwatch.observers WHERE pool = $1 AND grave = 0 AND kind = ANY(names)
) END) FROM changed
