-- name: columns
SELECT id, name, kind, pool, status, reason, service, epoch, attempt, created_at, changed_at, due_at,
       (SELECT at FROM everwatch.beats WHERE observer = o.id), labels, spec,
       owner IS NOT NULL AND owner <> ALL (ARRAY(
           SELECT id FROM everwatch.services WHERE live_name IS NOT NULL AND lease_until >= now()
       )),
       grave
FROM everwatch.observers o

-- name: by_ids
-- Follows `columns`.
WHERE id = ANY($1::bigint[]) ORDER BY name

-- name: page
-- Follows `columns`. A filter that is null lets everything through. Before the first ANALYZE,
-- Postgres would guess that `grave = 0` is rare, and sort the table rather than walk the index.
WHERE (name, grave) > ($5::text, $6::bigint) AND ($7 OR grave < 1)
  AND ($8::text IS NULL OR status = $8) AND ($9::text IS NULL OR kind = $9)
  AND ($10::text IS NULL OR service = $10)
  AND ($11::text IS NULL OR strpos(lower(name COLLATE "default"), lower($11)) > 0)
  AND {selected}
ORDER BY name, grave LIMIT $12

-- name: detail
SELECT error,
    (SELECT count(*) FROM everwatch.inbox WHERE observer = $1 AND state = 'pending') AS backlog,
    (SELECT count(*) FROM everwatch.inbox WHERE observer = $1 AND state = 'parked') AS parked,
    coalesce((SELECT missed FROM everwatch.backlogs WHERE observer = $1), 0) AS missed
FROM everwatch.observers WHERE id = $1
