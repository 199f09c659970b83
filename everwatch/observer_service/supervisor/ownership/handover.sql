-- name: movable
-- Our observers that have somewhere to go: those of these kinds, or those sent to these services.
SELECT id, kind, target, spec ->> 'budget' FROM everwatch.observers
WHERE owner = $1 AND NOT ordered AND CASE
    WHEN coalesce(head, twin) IS NULL THEN kind = ANY($2::text[]) OR target = ANY($3::bigint[])
    ELSE turn_at IS NULL AND (target = 0 OR target = ANY($3::bigint[])) END
LIMIT $4

-- name: spare
SELECT id, spare_runners FROM everwatch.services
WHERE live_name IS NOT NULL AND pool = $1 AND spare_runners > 0

-- name: awaits_turn
SELECT FROM everwatch.observers
WHERE turn_at IS NOT NULL AND target IS NOT NULL AND owner IS NOT DISTINCT FROM $1 LIMIT 1
