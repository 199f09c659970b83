-- name: draining
SELECT id FROM everwatch.services
WHERE live_name IS NOT NULL AND pool = $1 AND (draining OR id = $2)

-- name: seats
-- The whole family of each that waits, is crowded or is on a service in $2; with $3, every family.
-- It goes by the entry's name, so that a stopped entry's copies count until they have ended.
WITH needy AS (
    SELECT name, head FROM everwatch.observers
    WHERE pool = $1 AND owner IS NULL AND status = 'created' AND target IS NULL
      AND coalesce(head, twin) IS NOT NULL
    UNION ALL
    SELECT name, head FROM everwatch.observers WHERE pool = $1 AND crowded
    UNION ALL
    SELECT name, head FROM everwatch.observers
    WHERE owner = ANY($2::bigint[]) AND target IS NULL AND coalesce(head, twin) IS NOT NULL
    UNION ALL
    SELECT name, head FROM everwatch.observers
    WHERE $3 AND pool = $1 AND (per_observer IS NOT NULL OR twin IS NOT NULL)
), entries AS (
    SELECT split_part(name, '~', 1) AS name FROM needy WHERE head IS NULL
    UNION SELECT name FROM everwatch.observers WHERE id = ANY (ARRAY(SELECT DISTINCT head FROM needy))
), named AS (
    SELECT id, split_part(name, '~', 1) AS family FROM everwatch.observers
    WHERE name = ANY (ARRAY(SELECT unnest(ARRAY[name, name || '~standby']) FROM entries))
)
SELECT crowded, o.id, family, max_per_service, twin, standby,
    owner, target, ordered OR follows IS NOT NULL OR (owner IS NULL AND status <> 'created')
        OR coalesce(head, twin) IS NULL
        -- A new standby would repeat what its twin publishes before that has heard of it.
        OR (standby AND last_owner IS NULL AND (
            SELECT owner IS NOT NULL AND dealt <> heard FROM everwatch.observers WHERE id = o.twin
        ) IS TRUE)
FROM named, LATERAL (
    SELECT * FROM everwatch.observers WHERE id = named.id AND head IS NULL
    UNION ALL SELECT * FROM everwatch.observers WHERE head = named.id OFFSET 0
) o
WHERE o.pool || '' = $1 AND (owner IS NOT NULL OR status = 'created' OR crowded)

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
