-- name: one
SELECT key_id, ciphertext FROM everwatch.secrets WHERE name = $1

-- name: store
INSERT INTO everwatch.secrets (name, key_id, ciphertext) VALUES ($1, $2, $3)
ON CONFLICT (name) DO UPDATE SET key_id = $2, ciphertext = $3, changed_at = now()

-- name: delete
DELETE FROM everwatch.secrets WHERE name = $1 RETURNING name

-- name: users
-- The conditions are those of the index `observers_secrets`. A paused one reads the secret when it
-- is resumed. A group's own row is left out, since its order would reach completed observers too.
SELECT id, wanted = 'run' AND status NOT IN ('failed', 'completed'),
       status = 'failed' OR ending IS NOT DISTINCT FROM 'failed'
FROM everwatch.observers
WHERE grave = 0 AND strpos(spec::text, '"secrets"') > 0 AND (spec -> 'secrets')::jsonb ? $1
  AND per_observer IS NULL

-- name: lacking
SELECT name FROM everwatch.services
WHERE live_name IS NOT NULL AND key_ids <> '{}' AND $1 <> ALL(key_ids) ORDER BY name

-- name: outdated
SELECT name, key_id, ciphertext FROM everwatch.secrets WHERE key_id <> $1 AND name > $2
ORDER BY name LIMIT $3

-- name: rekey
UPDATE everwatch.secrets s SET key_id = u.key_id, ciphertext = u.ciphertext
FROM unnest($1::text[], $2::text[], $3::bytea[]) u(name, key_id, ciphertext) WHERE s.name = u.name
