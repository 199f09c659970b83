-- name: drain
UPDATE everwatch.services SET draining = $2 WHERE live_name = $1 RETURNING id

-- name: would_move
SELECT (SELECT name FROM everwatch.observers WHERE id = u.id), u.owner, u.target
FROM unnest($1::bigint[], $2::bigint[], $3::bigint[]) u(id, owner, target)

-- name: move
-- The owner sees the target at its next renewal, and paces the moves.
UPDATE everwatch.observers o SET target = u.target
FROM unnest($1::bigint[], $2::bigint[], $3::bigint[]) u(id, owner, target)
WHERE o.id = u.id AND o.owner IS NOT DISTINCT FROM u.owner AND NOT o.ordered
RETURNING o.name, u.owner, u.target
