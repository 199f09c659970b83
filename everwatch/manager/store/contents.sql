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
