-- name: create
-- A name's epochs go on from those of its earlier holders, purged ones included.
WITH changed AS (
    INSERT INTO everwatch.observers
        (name, kind, pool, spec, labels, follows, ticket, status, reason, event, epoch, trace,
         trace_epoch)
    SELECT u.name, u.kind, u.pool, u.spec::json, u.labels::jsonb, u.follows,
           CASE WHEN u.follows IS NULL THEN u.ticket END, 'created',
           CASE WHEN u.follows IS NULL THEN $8 ELSE $9 END,
           'created', e.epoch, $10::text, CASE WHEN $10 IS NOT NULL THEN e.epoch END
    FROM unnest(
        $1::text[], $2::text[], $3::text[], $4::text[], $5::text[], $6::bigint[], $7::bigint[]
    ) u(name, kind, pool, spec, labels, ticket, follows),
    LATERAL (
        SELECT greatest(max(o.epoch), (SELECT epoch_floor FROM everwatch.fleet WHERE id = 1)) AS epoch
        FROM everwatch.observers o WHERE o.name = u.name
    ) e
    RETURNING id, changes, event, status, reason, service, epoch, attempt, name, pool
), {log}, counted AS (
    INSERT INTO everwatch.pools AS p SELECT pool, count(*) FROM changed GROUP BY pool
    ON CONFLICT (name) DO UPDATE SET demand = p.demand + excluded.demand
)
SELECT array_agg(name), array_agg(id), array_agg(epoch), now() FROM changed

-- name: demand
INSERT INTO everwatch.pools AS p SELECT * FROM unnest($1::text[], $2::bigint[])
ON CONFLICT (name) DO UPDATE SET demand = p.demand + excluded.demand

-- name: edit
-- A relabel is no order to the service, but a rollout must still see that someone was here.
UPDATE everwatch.observers o
SET pool = u.pool, spec = u.spec::json, labels = u.labels::jsonb,
    generation = o.generation + u.relabel::int
FROM unnest($1::bigint[], $2::text[], $3::text[], $4::text[], $5::bool[])
    u(id, pool, spec, labels, relabel)
WHERE o.id = u.id

-- name: trace
UPDATE everwatch.observers SET trace = $2, trace_epoch = epoch WHERE id = ANY($1::bigint[])
