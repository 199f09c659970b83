-- name: draining
SELECT id FROM everwatch.services
WHERE live_name IS NOT NULL AND pool = $1 AND (draining OR id = $2)

-- name: seats
-- The whole family of each that waits, is crowded or is on a service in $2; with $3, every family.
WITH needy AS (
    SELECT id, head, twin FROM everwatch.observers
    WHERE pool = $1 AND owner IS NULL AND status = 'created' AND target IS NULL
      AND coalesce(head, twin) IS NOT NULL
    UNION ALL
    SELECT id, head, twin FROM everwatch.observers WHERE pool = $1 AND crowded
    UNION ALL
    SELECT id, head, twin FROM everwatch.observers
    WHERE owner = ANY($2::bigint[]) AND target IS NULL AND coalesce(head, twin) IS NOT NULL
    UNION ALL
    SELECT id, head, twin FROM everwatch.observers WHERE $3 AND pool = $1 AND head IS NOT NULL
    UNION ALL
    SELECT id, head, twin FROM everwatch.observers WHERE $3 AND pool = $1 AND twin IS NOT NULL
)
SELECT crowded, id, coalesce(head, least(id, twin)), max_per_service, twin, standby,
    owner, target, ordered OR follows IS NOT NULL OR (owner IS NULL AND status <> 'created')
        OR coalesce(head, twin) IS NULL
FROM everwatch.observers
WHERE id = ANY (ARRAY(
    SELECT unnest(ARRAY[id, twin]) FROM needy WHERE head IS NULL
    UNION ALL
    SELECT id FROM everwatch.observers
    WHERE head = ANY (ARRAY(SELECT DISTINCT head FROM needy WHERE head IS NOT NULL))
)) AND (owner IS NOT NULL OR status = 'created' OR crowded)

-- name: turns
-- Those that wait for their turn, and their twins.
SELECT id, twin, standby,
    CASE WHEN status = 'processing' AND owner = ANY (ARRAY(
        SELECT id FROM everwatch.services WHERE live_name IS NOT NULL AND lease_until > now()
    )) THEN date_part('epoch', clock_timestamp() - changed_at) END,
    ordered OR (target IS NOT NULL AND turn_at IS NULL),
    (SELECT date_part('epoch', clock_timestamp() - at) FROM everwatch.beats WHERE observer = o.id),
    date_part('epoch', clock_timestamp() - turn_at)
FROM everwatch.observers o
WHERE id = ANY (ARRAY(
    SELECT unnest(ARRAY[id, twin]) FROM everwatch.observers WHERE pool = $1 AND turn_at IS NOT NULL
))
