-- name: hold
-- The lock lasts as long as this connection, even if its client dies during a statement.
SELECT pg_advisory_lock_shared($1, $2::bigint::int),
       set_config('client_connection_check_interval', '100', false)

-- name: renew
-- Renews the lease, says how the service is, and brings back whatever a lost signal would have.
UPDATE everwatch.services
SET lease_until = now() + make_interval(secs => $2), renewed_at = now(), renewals = renewals + 1,
    on_broker = $3, ready = $4, draining = draining OR $5, busy = $6, note = $7,
    cpu = $8, memory = $9, spare_runners = $10
WHERE id = $1 AND live_name IS NOT NULL
RETURNING draining,
    EXISTS (
        SELECT FROM everwatch.observers WHERE ordered AND owner IS NOT DISTINCT FROM $1
    ) AS orders,
    EXISTS (
        SELECT FROM everwatch.observers WHERE target IS NOT NULL AND owner IS NOT DISTINCT FROM $1
    ) AS moves,
    (SELECT coalesce(max(seq), 0) FROM everwatch.inbox) AS inbox
