-- name: kin
-- The other rows of these entries, but for those that are being stopped.
SELECT id, name, number, standby, twin, head FROM everwatch.observers
WHERE (head = ANY($1::bigint[]) OR id = ANY($2::bigint[])) AND wanted <> 'stop'

-- name: group
SELECT name, kind, pool, spec::text, labels::text, per_observer, max_per_service, wanted
FROM everwatch.observers WHERE id = $1

-- name: remove
DELETE FROM everwatch.items WHERE head = $1 AND item = ANY (ARRAY(
    SELECT i.item FROM unnest($2::text[]) u(item), LATERAL (
        SELECT item FROM everwatch.items WHERE head = $1 AND item = u.item OFFSET 0
    ) i
))
RETURNING observer

-- name: absent
SELECT u.item FROM unnest($2::text[]) WITH ORDINALITY u(item, n)
WHERE (SELECT observer FROM everwatch.items WHERE head = $1 AND item = u.item) IS NULL ORDER BY n

-- name: add
INSERT INTO everwatch.items (head, item, observer) SELECT $1, * FROM unnest($2::text[], $3::bigint[])

-- name: shares
-- These observers, and the fullest $4 that have room. One that has ended would not run new items.
SELECT number, id, twin, size, ending IS NULL FROM everwatch.observers WHERE id = ANY($2::bigint[])
UNION (
    SELECT number, id, twin, size, true FROM everwatch.observers
    WHERE head = $1 AND size > 0 AND size < $3 AND ending IS NULL ORDER BY size DESC LIMIT $4
)

-- name: last_number
SELECT number FROM everwatch.observers WHERE head = $1 AND wanted <> 'stop'
ORDER BY number DESC LIMIT 1

-- name: total
SELECT coalesce(sum(size), 0) FROM everwatch.observers WHERE head = $1 AND size > 0

-- name: excess
SELECT i.item FROM everwatch.observers o, LATERAL (
    SELECT item FROM everwatch.items WHERE observer = o.id ORDER BY item OFFSET $2
) i
WHERE o.head = $1 AND o.size > 0 AND o.size > $2

-- name: earlier
-- The observers that a group had when it was stopped.
SELECT number, id, ARRAY(SELECT item FROM everwatch.items WHERE observer = o.id)
FROM everwatch.observers o WHERE head = $1 AND size > 0 ORDER BY number
