-- name: recall
SELECT i.fingerprint, i.observer FROM everwatch.idempotency i
WHERE key = $1 AND EXISTS (SELECT FROM everwatch.observers WHERE id = i.observer)

-- name: remember
INSERT INTO everwatch.idempotency (key, fingerprint, observer) VALUES ($1, $2, $3)
ON CONFLICT (key) DO UPDATE SET fingerprint = $2, observer = $3, at = now()

-- name: last_stopped
-- Not one past the retention, whose state may be half purged. One that was stopped while it waited
-- for a state passes that on.
SELECT CASE WHEN inherits THEN follows ELSE id END FROM everwatch.observers
WHERE name = $1 AND (per_observer IS NOT NULL) = $3
  AND (grave < 0 OR (grave > 0 AND changed_at > clock_timestamp() - make_interval(secs => $2)))
ORDER BY id DESC LIMIT 1
