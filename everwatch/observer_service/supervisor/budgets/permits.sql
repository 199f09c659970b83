-- name: read
SELECT rate, held_until, paced_until, uses, date_part('epoch', clock_timestamp())
FROM everwatch.budgets WHERE name = $1

-- name: lock
SELECT FROM everwatch.budgets WHERE name = $1 FOR UPDATE

-- name: write
UPDATE everwatch.budgets SET paced_until = $2, uses = $3 WHERE name = $1

-- name: hold
UPDATE everwatch.budgets SET held_until = greatest(held_until, date_part('epoch', now()) + $2)
WHERE name = $1
