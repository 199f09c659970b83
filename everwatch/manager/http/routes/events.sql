-- name: unsent
-- Near enough, and without a count.
SELECT coalesce(max(id) - min(id) + 1, 0) FROM everwatch.outbox
