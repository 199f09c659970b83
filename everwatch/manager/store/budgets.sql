-- name: all
SELECT name, rate FROM everwatch.budgets ORDER BY name

-- name: named
SELECT name, rate FROM everwatch.budgets WHERE name = ANY($1::text[])

-- name: store
INSERT INTO everwatch.budgets (name, rate) SELECT * FROM unnest($1::text[], $2::text[]) ORDER BY 1
ON CONFLICT (name) DO UPDATE SET rate = excluded.rate

-- name: lock
SELECT name, rate, uses, date_part('epoch', clock_timestamp())
FROM everwatch.budgets WHERE name = ANY($1::text[]) ORDER BY name FOR UPDATE

-- name: carry_over
UPDATE everwatch.budgets b SET uses = u.uses::json
FROM unnest($1::text[], $2::text[]) u(name, uses) WHERE b.name = u.name
