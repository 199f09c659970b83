-- name: end
-- A watcher gives the renewals that it saw. A service that ends itself gives its name, since a
-- replica that lacked its row may have given the id to another.
UPDATE everwatch.services
SET live_name = NULL, status = $4, ended_at = now(), ready = false, busy = false
WHERE id = $1 AND live_name = coalesce($3, live_name) AND renewals = coalesce($2, renewals)
RETURNING name, pool

-- name: oldest
SELECT min(id) FROM everwatch.services WHERE live_name IS NOT NULL

-- name: times
-- When a service was last known to live, and the present. Its record may have been purged.
SELECT coalesce((SELECT date_part('epoch', renewed_at) FROM everwatch.services WHERE id = $1), 0),
       date_part('epoch', now())

-- name: unfinished
-- Ended services that still own rows. It takes one step in the index for each owner.
WITH RECURSIVE owners(id) AS (
    SELECT min(owner) FROM everwatch.observers
    UNION ALL
    SELECT (SELECT min(owner) FROM everwatch.observers WHERE owner > owners.id)
    FROM owners WHERE id IS NOT NULL
)
SELECT id FROM owners WHERE id IS NOT NULL AND NOT EXISTS (
    SELECT FROM everwatch.services s WHERE s.id = owners.id AND live_name IS NOT NULL
)

-- name: members
-- The services of a pool that take work, each with the load that it has or is about to have.
SELECT id, name, pool, code, capacity,
    (SELECT count(*) FROM everwatch.observers WHERE owner = s.id AND target IS NULL)
    + (SELECT count(*) FROM everwatch.observers WHERE target = s.id) AS load
FROM everwatch.services s
WHERE live_name IS NOT NULL AND pool = $1 AND ready AND NOT draining AND lease_until > now()
ORDER BY id
