-- name: look
-- The Postgres witness of each live service. The locks are read after the rows' snapshot was
-- taken, so a lock that is missing here was missing after that count of renewals.
SELECT id, renewals, lease_until < now() AS expired, id = ANY (ARRAY(
    SELECT objid::bigint FROM pg_locks
    WHERE locktype = 'advisory' AND classid = $1::int::oid AND granted
      AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
)) AS locked
FROM everwatch.services WHERE live_name IS NOT NULL

-- name: end
-- Fails if the lease was renewed since it was seen gone. A service that ends itself passes null.
UPDATE everwatch.services
SET live_name = NULL, status = $3, ended_at = now(), ready = false, busy = false
WHERE id = $1 AND live_name IS NOT NULL AND renewals = coalesce($2, renewals)
RETURNING name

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
