-- name: ask
-- An asker that died may have left some.
WITH old AS (
    DELETE FROM everwatch.questions WHERE at < now() - interval '10 minutes'
)
INSERT INTO everwatch.questions (service, kind, params, specs) VALUES ($1, $2, $3, $4) RETURNING id

-- name: open
SELECT id, kind, params, specs FROM everwatch.questions
WHERE service = $1 AND answer IS NULL ORDER BY id

-- name: answer
UPDATE everwatch.questions SET answer = $2, params = '{}' WHERE id = $1

-- name: collect
DELETE FROM everwatch.questions WHERE id = $1 AND (answer IS NOT NULL OR $2) RETURNING answer
