-- name: write
UPDATE everwatch.services SET proved_at = now()
WHERE id = ANY($1::bigint[]) AND live_name IS NOT NULL

-- name: last
SELECT date_part('epoch', proved_at), date_part('epoch', now())
FROM everwatch.services WHERE id = $1 AND live_name IS NOT NULL
