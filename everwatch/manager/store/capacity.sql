-- name: offer
SELECT capacity, kinds, coalesce((SELECT demand FROM everwatch.pools WHERE name = $1), 0) AS demand
FROM everwatch.services WHERE live_name IS NOT NULL AND pool = $1 AND NOT draining

-- name: pools
SELECT ARRAY(SELECT DISTINCT pool FROM everwatch.services WHERE live_name IS NOT NULL AND NOT draining)

-- name: count
SELECT count(*) FROM everwatch.observers
WHERE pool = $1 AND wanted = 'run' AND status IN ('created', 'processing', 'retrying')

-- name: reset
UPDATE everwatch.pools SET demand = $2 WHERE name = $1
