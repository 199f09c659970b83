-- name: begin
INSERT INTO everwatch.rollouts (options, reason) VALUES ($1, 'about to begin') RETURNING id

-- name: plan
INSERT INTO everwatch.rollout_steps (rollout, n, name, action, before, after, observer, generation)
SELECT $1, * FROM unnest(
    $2::int[], $3::text[], $4::text[], $5::text[]::json[], $6::text[]::json[], $7::bigint[],
    $8::bigint[]
)

-- name: settle_budgets
UPDATE everwatch.rollouts
SET options = jsonb_set(options::jsonb, '{budgets}', (options::jsonb -> 'budgets') - $1::text[])::json
WHERE status IN ('running', 'compensating')

-- name: mark
UPDATE everwatch.rollout_steps SET state = $3 WHERE rollout = $1 AND n = ANY($2::int[])
