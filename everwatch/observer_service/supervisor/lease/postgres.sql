-- name: hold
-- The lock lasts as long as this connection, even if its client dies during a statement.
SELECT pg_advisory_lock_shared($1, $2::bigint::int),
       set_config('client_connection_check_interval', '100', false)

-- name: renew
-- Renews the lease, says how the service is, and brings back whatever a lost signal would have.
-- One that arrives late, over a connection that was given up, must not name an earlier witness.
UPDATE everwatch.services
SET renewals = $3, lease_until = now() + make_interval(secs => $4), renewed_at = now(),
    locked_in = CASE WHEN $5 THEN pg_current_xact_id()::text::bigint END, witness = $6,
    ready = $7, draining = draining OR $8, busy = $9, note = $10,
    cpu = $11, memory = $12, spare_runners = $13
WHERE id = $1 AND live_name = $2 AND renewals < $3
RETURNING draining,
    EXISTS (
        SELECT FROM everwatch.observers WHERE ordered AND owner IS NOT DISTINCT FROM $1
    ) AS orders,
    EXISTS (
        SELECT FROM everwatch.observers WHERE target IS NOT NULL AND owner IS NOT DISTINCT FROM $1
    ) AS moves,
    EXISTS (
        SELECT FROM everwatch.observers WHERE dealt <> heard AND owner IS NOT DISTINCT FROM $1
    ) AS items,
    (SELECT coalesce(max(seq), 0) FROM everwatch.inbox) AS inbox
