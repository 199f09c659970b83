-- name: count_refusals
INSERT INTO everwatch.refusals AS r (reason, count) SELECT * FROM unnest($1::text[], $2::bigint[])
ON CONFLICT (reason) DO UPDATE SET count = r.count + excluded.count
