-- name: found
INSERT INTO everwatch.installation (id, prefix, virtual_host, term) VALUES (1, $1, $2, $3)
ON CONFLICT DO NOTHING

-- name: read
SELECT identity, mark, generation, prefix, virtual_host, term FROM everwatch.installation

-- name: raise
WITH raised AS (
    UPDATE everwatch.installation SET generation = $1 + 1 WHERE generation = $1 RETURNING id
)
SELECT greatest(generation, $1 + 1), EXISTS (SELECT FROM raised) FROM everwatch.installation

-- name: brokers
-- Only a process that is connected to a broker does the upkeep.
SELECT addresses, kept_at > now() - make_interval(secs => $1)
FROM everwatch.installation, everwatch.fleet

-- name: add_address
-- Keeps the last hundred. With $2, only if nobody has added one since they were read.
UPDATE everwatch.installation
SET addresses = (array_remove(addresses, $1) || $1::text)[cardinality(addresses) - 98:]
WHERE addresses = coalesce($2, addresses)
RETURNING id

-- name: running
SELECT ARRAY(
    SELECT 'service ' || name FROM everwatch.services
    WHERE live_name IS NOT NULL AND lease_until > now()
    UNION ALL
    SELECT 'a manager or service' FROM everwatch.fleet
    WHERE keeper <> '' AND kept_at > now() - make_interval(secs => term)
), term FROM everwatch.installation

-- name: reconfigure
-- A new mark, so that the old broker is refused from now on.
UPDATE everwatch.installation
SET prefix = $1, virtual_host = $2, term = $3, addresses = '{}',
    mark = CASE WHEN $4 THEN mark ELSE left(gen_random_uuid()::text, 8) END
