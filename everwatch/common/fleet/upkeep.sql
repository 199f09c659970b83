-- name: turn
-- The keeper stays the keeper until it misses its turns. Returns what there is to do.
UPDATE everwatch.fleet SET keeper = $1, kept_at = now()
WHERE id = 1 AND (keeper = $1 OR kept_at < now() - make_interval(secs => $2))
RETURNING rebind,
    EXISTS (SELECT FROM everwatch.outbox) AS outbox,
    EXISTS (SELECT FROM everwatch.announcements) AS history,
    EXISTS (SELECT FROM everwatch.observers WHERE ordered) AS orders,
    EXISTS (SELECT FROM everwatch.observers WHERE follows IS NOT NULL) AS followers,
    ARRAY(SELECT name FROM everwatch.pools) AS pools,
    ARRAY(
        SELECT name FROM everwatch.pools p WHERE EXISTS (
            SELECT FROM everwatch.observers
            WHERE pool = p.name AND owner IS NULL AND status = 'created'
        )
    ) AS waiting,
    ARRAY(
        SELECT DISTINCT pool FROM everwatch.observers
        WHERE crowded OR turn_at IS NOT NULL OR (
            coalesce(head, twin) IS NOT NULL
            AND owner IS NULL AND status = 'created' AND target IS NULL
        )
    ) AS unsettled,
    ARRAY(
        SELECT pool FROM everwatch.services
        WHERE live_name IS NOT NULL AND busy AND lease_until > now()
    ) AS busy

-- name: orders
-- Those of services that are not renewing, and so cannot find them in the table themselves.
SELECT o.id, o.epoch FROM everwatch.services s JOIN everwatch.observers o ON o.owner = s.id
WHERE s.live_name IS NOT NULL AND s.renewed_at < now() - make_interval(secs => $1) AND o.ordered

-- name: count_waiting
SELECT count(ticket), count(*) - count(ticket) FROM everwatch.observers
WHERE pool = $1 AND owner IS NULL AND status = 'created'

-- name: tickets
SELECT id, ticket FROM everwatch.observers
WHERE pool = $1 AND owner IS NULL AND status = 'created' AND ticket IS NOT NULL

-- name: ticketless
SELECT id FROM everwatch.observers
WHERE pool = $1 AND owner IS NULL AND status = 'created' AND ticket IS NULL AND kind = ANY($2)
  AND follows IS NULL AND coalesce(head, twin) IS NULL
