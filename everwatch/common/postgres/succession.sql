-- name: replace
UPDATE everwatch.observers SET grave = -1 WHERE id = ANY($1::bigint[]) AND grave < 1
RETURNING name, id

-- name: restore
WITH heirs AS (
    UPDATE everwatch.observers o SET stateful = true, inherits = o.follows IS NOT DISTINCT FROM u.id
    FROM unnest($1::bigint[], $2::bigint[]) u(heir, id) WHERE o.id = u.heir
    RETURNING u.heir, u.id, o.inherits AS later
)
INSERT INTO everwatch.state (observer, key, value)
SELECT h.heir, s.key, s.value FROM heirs h JOIN everwatch.state s ON s.observer = h.id
WHERE NOT h.later AND NOT starts_with(s.key, $3)

-- name: free
SELECT id, follows, inherits FROM everwatch.observers o
WHERE follows IS NOT NULL AND ($1::bigint[] IS NULL OR follows = ANY($1))
  AND NOT EXISTS (SELECT FROM everwatch.observers WHERE id = o.follows AND grave < 0)
FOR UPDATE SKIP LOCKED

-- name: let_go
UPDATE everwatch.observers o
SET follows = NULL, ticket = CASE WHEN o.status = 'created' THEN u.ticket END,
    reason = CASE WHEN o.status = 'created' THEN $3 ELSE o.reason END
FROM unnest($1::bigint[], $2::bigint[]) u(id, ticket) WHERE o.id = u.id
RETURNING o.id, o.ticket, o.pool
