-- name: reset
UPDATE everwatch.pools SET demand = $2 WHERE name = $1
