-- name: lots
-- Observers of services $1, by what decides where else they could run. As for a need, a spec is
-- left out if it was checked against one of $2.
SELECT count(*), owner, isolated,
       CASE WHEN spec::text LIKE '%"isolation"%' THEN spec ->> 'isolation' END,
       CASE WHEN max_per_service IS NOT NULL THEN coalesce(head, least(id, twin)) END,
       max_per_service, kind, least(state_version, back_to), checked,
       CASE WHEN checked = ANY($2::text[]) THEN NULL ELSE spec::text END,
       CASE WHEN refused_in = generation THEN refused_by ELSE '{}' END
FROM everwatch.observers WHERE owner = ANY($1::bigint[]) AND {which}
GROUP BY 2, 3, 4, 5, 6, 7, 8, 9, 10, 11

-- name: of_kinds
kind = ANY($3::text[])

-- name: demanding
kind <> ALL($3::text[]) AND (
    isolated OR max_per_service IS NOT NULL OR refused_in IS NOT NULL
    OR strpos(spec::text, '"isolation"') > 0
)

-- name: offering
SELECT id, code, spare_runners FROM everwatch.services WHERE id = ANY($1::bigint[])
