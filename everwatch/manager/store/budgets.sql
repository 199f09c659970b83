-- name: store
INSERT INTO everwatch.budgets (name, rate) SELECT * FROM unnest($1::text[], $2::text[]) ORDER BY 1
ON CONFLICT (name) DO UPDATE SET rate = excluded.rate

-- name: carry_over
UPDATE everwatch.budgets b SET uses = u.uses::json
FROM unnest($1::text[], $2::text[]) u(name, uses) WHERE b.name = u.name
