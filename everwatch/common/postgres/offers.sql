-- name: of_service
SELECT offers::text FROM everwatch.services WHERE id = $1

-- name: needs
-- A spec is left out if it was checked against one of $2, each the only offer of its kind.
SELECT id, kind, least(state_version, back_to), checked,
       CASE WHEN checked = ANY($2::text[]) THEN NULL ELSE spec::text END,
       CASE WHEN refused_in = generation THEN refused_by ELSE '{}' END, generation
FROM everwatch.observers WHERE id = ANY($1::bigint[])
