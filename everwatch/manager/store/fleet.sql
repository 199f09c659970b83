-- name: drain
UPDATE everwatch.services SET draining = $2 WHERE live_name = $1 RETURNING id
