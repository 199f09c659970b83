-- name: items
ARRAY(SELECT item FROM everwatch.items WHERE observer = CASE WHEN o.standby THEN o.twin ELSE o.id END)

-- name: shares
SELECT id, standby, twin, coalesce(head, least(id, twin)), CASE WHEN head IS NOT NULL THEN {items} END
FROM everwatch.observers o WHERE id = ANY($1::bigint[])

-- name: redealt
SELECT id, epoch, dealt, twin, CASE WHEN head IS NOT NULL THEN {items} END
FROM everwatch.observers o
WHERE dealt <> heard AND owner IS NOT DISTINCT FROM $1
