-- name: stored
-- One that has been replaced comes before its follower.
SELECT name, kind, pool, spec, labels, id, generation, wanted = 'stop',
       wanted = 'run' AND status IN ('created', 'processing', 'retrying'), wanted = 'pause',
       CASE WHEN status IN ('failed', 'completed') THEN status ELSE ending END,
       CASE WHEN status IN ('failed', 'completed') THEN reason ELSE ending_reason END
FROM everwatch.observers WHERE name = ANY($1::text[]) AND grave < 1 ORDER BY grave

-- name: holders
-- The last holder of a name comes last.
SELECT name, id, grave > 0 FROM everwatch.observers WHERE name = ANY($1::text[])
ORDER BY grave = 0, grave

-- name: selected
SELECT name, id, wanted = 'stop' FROM everwatch.observers
WHERE grave = 0 AND {selected} ORDER BY name
