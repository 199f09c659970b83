-- name: show
WITH changes AS (
    SELECT * FROM unnest($1::bigint[], $2::text[], $3::bytea[], $4::text[])
        u(observer, key, value, error)
), gone AS (
    DELETE FROM everwatch.inbox i USING changes c
    WHERE i.observer = c.observer AND i.event_id = c.key AND c.error IS NULL
      AND i.topic = 'everwatch.deadline'
)
INSERT INTO everwatch.inbox (observer, event_id, topic, source, body, time, state, failures, error)
SELECT c.observer, c.key, 'everwatch.deadline', o.name, c.value, date_part('epoch', now()),
       'parked', $5, c.error
FROM changes c JOIN everwatch.observers o ON o.id = c.observer WHERE c.error IS NOT NULL
ON CONFLICT (observer, event_id, scope) DO NOTHING

-- name: replay
WITH gone AS (
    DELETE FROM everwatch.inbox
    WHERE observer = $1 AND state = 'parked' AND topic = 'everwatch.deadline'
      AND starts_with(event_id, $3) AND ($2::text[] IS NULL OR event_id = ANY($2))
    RETURNING event_id
), forgotten AS (
    DELETE FROM everwatch.state
    WHERE observer = $1 AND key = ANY (ARRAY(SELECT event_id FROM gone))
)
SELECT count(*) FROM gone
