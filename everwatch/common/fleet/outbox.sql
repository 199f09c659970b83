-- name: add
INSERT INTO everwatch.outbox (event_id, topic, body, source, time, ids, more)
SELECT * FROM unnest(
    $1::text[], $2::text[], $3::bytea[], $4::text[], $5::float8[], $6::text[], $7::int[]
)

-- name: set_aside
INSERT INTO everwatch.oversized (event_id, topic, body, source, time)
SELECT * FROM unnest($1::text[], $2::text[], $3::bytea[], $4::text[], $5::float8[])

-- name: depth
SELECT count(*) + coalesce(sum(more), 0) FROM everwatch.outbox

-- name: span
SELECT coalesce(max(id) - min(id) + 1, 0)
    + (SELECT coalesce(sum(more), 0) FROM everwatch.outbox WHERE more > 0)
FROM everwatch.outbox

-- name: turn
-- One relay at a time, which keeps the order. Losing its delete would only repeat events.
SELECT pg_try_advisory_xact_lock($1, $2), set_config('synchronous_commit', 'off', true)

-- name: take
-- Deletes the oldest events, up to a count and a size. It commits after the broker has them.
-- With $3 it looks for rows that someone else holds, and leaves all the events of their sources.
WITH held AS (
    SELECT DISTINCT source FROM everwatch.outbox o WHERE $3 AND xmax <> '0'
      AND NOT EXISTS (SELECT FROM everwatch.outbox WHERE id = o.id FOR UPDATE SKIP LOCKED)
), oldest AS (
    SELECT id, sum(length(body)) OVER (ORDER BY id) - length(body) AS ahead
    FROM (
        SELECT id, body FROM everwatch.outbox WHERE source <> ALL (ARRAY(TABLE held))
        ORDER BY id LIMIT $1
    ) head
), taken AS (
    DELETE FROM everwatch.outbox WHERE id = ANY (ARRAY(SELECT id FROM oldest WHERE ahead < $2))
    RETURNING *
)
SELECT event_id, topic, body, source, time, ids FROM taken ORDER BY id

-- name: take_history
-- The oldest history that has waited $1 seconds, counted into the activity as it is taken.
WITH oldest AS (
    SELECT id, at, sum(cardinality(ns)) OVER (ORDER BY id) - cardinality(ns) AS ahead
    FROM (SELECT * FROM everwatch.announcements ORDER BY id LIMIT $2) head
), taken AS (
    DELETE FROM everwatch.announcements WHERE id = ANY (ARRAY(
        SELECT id FROM oldest WHERE ahead < $2 AND at < now() - make_interval(secs => $1)
    ))
    RETURNING *
), lines AS (
    SELECT t.id AS statement, h.*, o.name, o.kind, o.labels
    FROM taken t, unnest(t.observers, t.ns) u(observer, n)
    JOIN everwatch.history h USING (observer, n)
    JOIN everwatch.observers o ON o.id = h.observer
), counted AS (
    INSERT INTO everwatch.activity AS a (minute, event, count)
    SELECT minute, event, count(*)
    FROM lines, unnest(ARRAY[date_trunc('minute', at), to_timestamp(0)]) minute
    GROUP BY 1, 2
    ON CONFLICT (minute, event) DO UPDATE SET count = a.count + excluded.count
)
SELECT 'history-' || observer || '-' || n, $3 || '.' || event,
       convert_to(json_build_object(
           'name', name, 'kind', kind, 'labels', labels, 'n', n, 'at', at, 'event', event,
           'status', status, 'reason', reason, 'service', service, 'epoch', epoch,
           'attempt', attempt
       )::text, 'UTF8'),
       name, date_part('epoch', at)
FROM lines ORDER BY statement
