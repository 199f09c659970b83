-- name: horizon
-- A transaction with this id or a later one has committed since this connection was made.
SELECT pg_snapshot_xmax(pg_current_snapshot())::text::bigint, date_part('epoch', now())

-- name: look
-- The locks are read after the rows' snapshot was taken, so a lock that is missing here was
-- missing after that count of renewals.
SELECT id, renewals, witness, id IN (
    SELECT objid::bigint FROM pg_locks
    WHERE locktype = 'advisory' AND classid = $1::int::oid AND granted
      AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
), coalesce(locked_in >= $2, false), date_part('epoch', now()),
    date_part('epoch', greatest(lease_until, proved_at + make_interval(secs => $3)))
FROM everwatch.services WHERE live_name IS NOT NULL
