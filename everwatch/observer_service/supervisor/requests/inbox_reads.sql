-- name: fetch
-- The oldest pending events of each observer, up to a count and a size, and up to a size in all.
SELECT id, seq, event_id, topic, body, source, time
FROM (
    SELECT u.*, i.*, sum(length(body)) OVER (ORDER BY n, seq) - length(body) AS all_ahead
    FROM unnest($1::bigint[], $5::bigint[]) WITH ORDINALITY u(id, after, n), LATERAL (
        SELECT *, sum(length(body)) OVER (ORDER BY seq) - length(body) AS ahead
        FROM (
            SELECT seq, event_id, topic, source, time, {body} AS body
            FROM everwatch.inbox WHERE observer = u.id AND state = 'pending' AND seq > u.after
            ORDER BY seq LIMIT $2
        ) head
    ) i
    WHERE i.ahead < $3
) heads
WHERE all_ahead < $4
ORDER BY n, seq

-- name: grown
SELECT DISTINCT observer FROM everwatch.inbox WHERE seq > $1 AND state || '' = 'pending'
