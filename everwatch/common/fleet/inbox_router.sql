-- name: begin
-- Takes the lock that a change of subscriptions needs, so that nothing wanted is ever unbound.
UPDATE everwatch.fleet SET rebind = false WHERE id = 1

-- name: patterns
SELECT ARRAY(SELECT DISTINCT pattern FROM everwatch.subscriptions),
       ARRAY(SELECT pattern FROM everwatch.bindings)

-- name: record
WITH gone AS (DELETE FROM everwatch.bindings WHERE pattern = ANY($2::text[]))
INSERT INTO everwatch.bindings SELECT unnest($1::text[]) ON CONFLICT DO NOTHING
