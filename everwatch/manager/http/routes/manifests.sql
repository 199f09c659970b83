-- name: export
SELECT name, kind, pool, spec, labels FROM everwatch.observers
WHERE grave = 0 AND wanted <> 'stop' AND {selected} ORDER BY name
