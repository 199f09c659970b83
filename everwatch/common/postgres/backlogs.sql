-- name: turn
-- Should the measurer die, the turn comes again after $1 seconds.
UPDATE everwatch.fleet SET measure_at = now() + make_interval(secs => $1)
WHERE id = 1 AND measure_at < now() RETURNING 1

-- name: rest
UPDATE everwatch.fleet SET measure_at = now() + make_interval(secs => $1) WHERE id = 1

-- name: locked
-- These are left as they were measured last.
SELECT ARRAY(
    SELECT observer FROM everwatch.backlogs
    EXCEPT SELECT * FROM (SELECT observer FROM everwatch.backlogs FOR UPDATE SKIP LOCKED) free
)

-- name: measure
-- Inboxes under a hundredth of the limit count as empty, which spares most of them a row.
-- Grouping by state first leads Postgres to the index that leaves out consumed events.
WITH parts AS MATERIALIZED (
    SELECT observer, count(*), sum(length({body})) AS size
    FROM everwatch.inbox WHERE state <> 'done' GROUP BY observer, state
), sizes AS MATERIALIZED (
    SELECT observer, greatest(sum(count) / $1::float8, sum(size) / $2::float8) AS fill
    FROM parts GROUP BY observer
), filling AS (
    SELECT * FROM sizes
    WHERE fill >= 0.01 AND (SELECT grave FROM everwatch.observers WHERE id = observer) = 0
), emptied AS (
    UPDATE everwatch.backlogs SET fill = 0
    WHERE fill > 0 AND observer <> ALL($3::bigint[]) AND observer NOT IN (SELECT observer FROM filling)
)
INSERT INTO everwatch.backlogs AS b (observer, fill) SELECT * FROM filling WHERE observer <> ALL($3)
ON CONFLICT (observer) DO UPDATE SET fill = excluded.fill WHERE b.fill <> excluded.fill

-- name: count_misses
-- Returns those to warn of: each at its first miss, and then once a minute.
WITH taken AS (
    DELETE FROM everwatch.misses WHERE id = ANY (ARRAY(
        SELECT id FROM everwatch.misses WHERE observer <> ALL($1::bigint[]) FOR UPDATE SKIP LOCKED
    )) RETURNING *
), sums AS (
    SELECT observer, sum(count) AS count FROM taken GROUP BY 1
), total AS (
    INSERT INTO everwatch.refusals AS r (reason, count)
    SELECT 'inbox_full', sum(count) FROM sums HAVING count(*) > 0
    ON CONFLICT (reason) DO UPDATE SET count = r.count + excluded.count
), counted AS (
    UPDATE everwatch.backlogs b SET missed = b.missed + s.count,
        warned_at = CASE WHEN warned_at > now() - interval '1 minute' THEN warned_at ELSE now() END
    FROM sums s WHERE b.observer = s.observer
    RETURNING b.*
)
SELECT o.name, c.missed FROM counted c JOIN everwatch.observers o ON o.id = c.observer
WHERE c.warned_at = now() ORDER BY c.missed DESC

-- name: free_bodies
DELETE FROM everwatch.bodies WHERE id = ANY (ARRAY(
    SELECT id FROM everwatch.bodies b
    WHERE NOT EXISTS (SELECT FROM everwatch.inbox WHERE shared = b.id AND state <> 'done')
    FOR UPDATE SKIP LOCKED
))
