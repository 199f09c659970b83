-- name: movable
-- Our observers that have somewhere to go: those of these kinds, or those sent to these services.
SELECT id, kind, target, spec ->> 'budget' FROM everwatch.observers
WHERE owner = $1 AND NOT ordered AND (kind = ANY($2::text[]) OR target + 0 = ANY($3::bigint[]))
LIMIT $4

-- name: spare
SELECT id, spare_runners FROM everwatch.services
WHERE live_name IS NOT NULL AND pool = $1 AND spare_runners > 0
