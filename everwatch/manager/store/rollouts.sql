-- name: begin
INSERT INTO everwatch.rollouts (options, reason) VALUES ($1, 'about to begin') RETURNING id

-- name: plan
INSERT INTO everwatch.rollout_steps (rollout, n, name, action, before, after, observer, generation)
SELECT $1, * FROM unnest(
    $2::int[], $3::text[], $4::text[], $5::text[]::json[], $6::text[]::json[], $7::bigint[],
    $8::bigint[]
)

-- name: open_steps
-- Followed by `named` or `selected`.
WITH steps AS (
    SELECT * FROM everwatch.rollout_steps
    WHERE rollout = ANY (ARRAY(
        SELECT id FROM everwatch.rollouts WHERE status IN ('running', 'compensating')
    )) AND state IN ('planned', 'applied', 'healthy')
)

-- name: named
-- Null gives them all.
SELECT rollout, n, name FROM steps WHERE $1::text[] IS NULL OR name = ANY($1)

-- name: selected
SELECT name FROM steps, LATERAL (SELECT (coalesce(after, before) ->> 'labels')::jsonb) l(labels)
WHERE action IN ('create', 'prune') AND {selected}

-- name: settle_budgets
UPDATE everwatch.rollouts
SET options = jsonb_set(options::jsonb, '{budgets}', (options::jsonb -> 'budgets') - $1::text[])::json
WHERE status IN ('running', 'compensating')

-- name: mark
UPDATE everwatch.rollout_steps SET state = $3 WHERE rollout = $1 AND n = ANY($2::int[])

-- name: read
SELECT r.id, r.status, r.reason, r.error, r.created_at, counts.*
FROM (SELECT * FROM everwatch.rollouts WHERE id BETWEEN $1 AND $2 ORDER BY id DESC LIMIT $3) r,
LATERAL (
    SELECT count(*) AS total,
           count(*) FILTER (WHERE state IN ('applied', 'healthy', 'compensated')) AS applied,
           count(*) FILTER (WHERE state = 'compensated') AS compensated,
           count(*) FILTER (WHERE state = 'skipped') AS skipped
    FROM everwatch.rollout_steps WHERE rollout = r.id
) counts
ORDER BY r.id DESC
