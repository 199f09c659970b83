-- name: named
-- The last holder of each name, once no earlier one is still stopping.
WITH chosen AS (
    SELECT DISTINCT ON (name) id, status, ordered, target FROM everwatch.observers
    WHERE name = ANY($1::text[]) ORDER BY name, grave < 0 DESC, id DESC
)

-- name: selected
WITH chosen AS (
    SELECT id, status, ordered, target FROM everwatch.observers WHERE grave < 1 AND {selected}
)

-- name: progress
-- Follows `named` or `selected`.
SELECT status, ordered OR target IS NOT NULL OR status IN ('created', 'on_deleting') AS pending,
       count(*), (array_agg(id))[:3] AS ids
FROM chosen GROUP BY 1, 2
