-- name: history
SELECT n, at, event, status, reason, service, epoch, attempt FROM everwatch.history
WHERE observer = $1 AND n > $2 ORDER BY n LIMIT $3

-- name: logs
SELECT id, at, level, message, service, epoch FROM everwatch.logs
WHERE observer = $1 AND id > $2 ORDER BY id LIMIT $3

-- name: latest_logs
SELECT id, at, level, message, service, epoch FROM everwatch.logs
WHERE observer = $1 ORDER BY id DESC LIMIT $2

-- name: state
SELECT key, value FROM everwatch.state WHERE observer = $1 ORDER BY key

-- name: edit_state
WITH edits AS (
    SELECT * FROM unnest($2::text[], $3::bytea[]) u(key, value)
), gone AS (
    DELETE FROM everwatch.state
    WHERE observer = $1 AND key = ANY (ARRAY(SELECT key FROM edits WHERE value IS NULL))
), stored AS (
    INSERT INTO everwatch.state SELECT $1, key, value FROM edits WHERE value IS NOT NULL
    ON CONFLICT (observer, key) DO UPDATE SET value = excluded.value
)
UPDATE everwatch.observers SET stateful = true WHERE id = $1

-- name: state_size
SELECT coalesce(sum(octet_length(key) + length(value)), 0) FROM everwatch.state WHERE observer = $1

-- name: inbox
-- A page, up to a count and a size.
SELECT seq, event_id AS id, topic, source, to_timestamp(time) AS time, data, failures, error, more
FROM (
    SELECT *, sum(length(data)) OVER w - length(data) AS ahead, lead(seq) OVER w IS NOT NULL AS more
    FROM (SELECT *, {body} AS data FROM everwatch.inbox) events
    WHERE observer = $1 AND state = $2 AND state <> 'done' AND seq > $3
    WINDOW w AS (ORDER BY seq) ORDER BY seq LIMIT $4
) head
WHERE ahead < $5 ORDER BY seq

-- name: replay
-- A new `seq` puts it behind whatever the running copy has already read.
WITH back AS (
    UPDATE everwatch.inbox SET state = 'pending', failures = 0, error = NULL, seq = DEFAULT
    WHERE seq = ANY (ARRAY(
        SELECT seq FROM everwatch.inbox
        WHERE observer = $1 AND state = 'parked' AND ($2::text[] IS NULL OR event_id = ANY($2))
        ORDER BY seq
    ))
    RETURNING 1
)
SELECT count(*) FROM back
