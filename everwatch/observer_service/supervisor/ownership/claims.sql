-- name: buried
SELECT id FROM unnest($1::bigint[]) u(id)
WHERE NOT EXISTS (SELECT FROM everwatch.services WHERE id = u.id AND live_name IS NOT NULL)

-- name: sizes
SELECT observer, sum(length(value) + 200) FROM everwatch.state WHERE observer = ANY($1::bigint[])
GROUP BY observer

-- name: state
SELECT observer, key, value FROM everwatch.state WHERE observer = ANY($1::bigint[])

-- name: orders
SELECT id, epoch FROM everwatch.observers WHERE ordered AND owner IS NOT DISTINCT FROM $1

-- name: owned
SELECT id, name, epoch, commit_seq FROM everwatch.observers WHERE owner = $1
