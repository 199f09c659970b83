-- name: watching
-- Each of its processes keeps a connection on which it reads the leases every tick. The words of
-- that statement are split here, or this one would find itself.
SELECT FROM pg_stat_activity
WHERE datname = current_database() AND state_change > now() - make_interval(secs => $1 / 2.0)
  AND strpos(query, 'The Postgres witness' || ' of each live service') > 0
LIMIT 1

-- name: services
SELECT id, name, lease_until > now() FROM everwatch.services WHERE live_name IS NOT NULL

-- name: due
SELECT ARRAY(SELECT pattern FROM everwatch.bindings) AS keys,
       ARRAY(SELECT name FROM everwatch.pools) AS pools
FROM everwatch.fleet WHERE old_queues

-- name: done
UPDATE everwatch.fleet SET old_queues = false
