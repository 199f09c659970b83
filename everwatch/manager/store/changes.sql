-- name: demand
INSERT INTO everwatch.pools AS p SELECT * FROM unnest($1::text[], $2::bigint[])
ON CONFLICT (name) DO UPDATE SET demand = p.demand + excluded.demand
