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
