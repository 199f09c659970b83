-- name: changed
-- Every kind, unless they are still at version $1. Service ids only rise, and so does their sum.
SELECT v.version, k.name, k.pool, k.info, k.secret_schemas
FROM (
    SELECT concat(count(*), '/', sum(service), '/', (
        SELECT concat(count(*), '/', sum(id)) FROM everwatch.services WHERE live_name IS NOT NULL
    )) AS version FROM everwatch.kinds
) v
LEFT JOIN everwatch.kinds k ON true
WHERE v.version IS DISTINCT FROM $1
ORDER BY k.service
