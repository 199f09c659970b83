-- name: columns
SELECT id, name, pool, status, reason, wanted, generation, ordered, owner, service, target, epoch,
       seq, ticket, attempt, date_part('epoch', due_at), burials, isolated,
       date_part('epoch', claimed_at), rerun, ending, ending_reason, follows, grave < 0, failing,
       head, twin, per_observer IS NOT NULL
FROM everwatch.observers

-- name: names
SELECT id, name FROM everwatch.observers WHERE id = ANY($1::bigint[])

-- name: wait
SELECT FROM everwatch.observers WHERE id = ANY($1::bigint[]) ORDER BY id FOR UPDATE

-- name: store
-- Writes what the lifecycle decided, and appends it to the history. The busiest statements unnest
-- in a select list, since in FROM each array is first copied into a table of its own.
WITH changed AS (
    UPDATE everwatch.observers o
    SET event = u.event, changes = o.changes + 1, status = u.status, reason = u.reason,
        wanted = u.wanted, generation = u.generation, ordered = u.ordered, owner = u.owner,
        service = u.service, target = u.target, seq = u.seq, ticket = u.ticket,
        attempt = u.attempt, due_at = to_timestamp(u.due_at), burials = u.burials,
        isolated = u.isolated, rerun = u.rerun, ending = u.ending, ending_reason = u.ending_reason,
        failing = u.failing, grave = CASE WHEN u.status = 'deleted' THEN o.id ELSE o.grave END,
        changed_at = CASE WHEN (u.status, u.failing) = (o.status, o.failing) THEN o.changed_at
                          ELSE now() END
    FROM (
        SELECT unnest(($1::bigint[])[first:last]) AS id,
            unnest(($2::bigint[])[first:last]) AS ticket, *
        FROM (
            SELECT unnest($3::int[]), unnest($4::int[]), unnest($5::text[]), unnest($6::text[]),
                unnest($7::text[]), unnest($8::text[]), unnest($9::bigint[]), unnest($10::bool[]),
                unnest($11::bigint[]), unnest($12::text[]), unnest($13::bigint[]),
                unnest($14::int[]), unnest($15::int[]), unnest($16::float8[]), unnest($17::int[]),
                unnest($18::bool[]), unnest($19::bool[]), unnest($20::text[]), unnest($21::text[]),
                unnest($22::bool[])
        ) alike(first, last, event, status, reason, wanted, generation, ordered, owner, service,
            target, seq, attempt, due_at, burials, isolated, rerun, ending, ending_reason, failing)
        -- It cuts nothing, but the planner then expects few enough rows to look each one up.
        LIMIT cardinality($1)
    ) u
    WHERE o.id = u.id
    RETURNING o.id, o.changes, o.event, o.status, o.reason, o.service, o.epoch, o.attempt, o.failing
), {log}
SELECT id, changes FROM changed WHERE changes > $23

-- name: reword
UPDATE everwatch.observers o SET seq = u.seq, reason = u.reason
FROM unnest($1::bigint[], $2::int[], $3::text[]) u(id, seq, reason) WHERE o.id = u.id

-- name: trim
DELETE FROM everwatch.history WHERE ctid = ANY (ARRAY(
    SELECT old.ctid FROM unnest($1::bigint[], $2::bigint[]) u(id, n), LATERAL (
        SELECT ctid FROM everwatch.history
        WHERE observer = u.id AND n <= u.n - $3 FOR UPDATE SKIP LOCKED
    ) old
))

-- name: claim
-- Takes rows by their tickets, or restarts rows that we own at a known epoch. Repeating it
-- changes nothing more, and `inspect` then finds what the first try did. One that must wait for a
-- runner to start is not `processing` until that runner says so.
WITH me AS (
    SELECT id, name, pool, (
        -- A replica or a backup may lack the last epochs that were given out.
        SELECT CASE WHEN lineage = everwatch.lineage() THEN 0
                    ELSE (date_part('epoch', now()) * 1000)::bigint END
        FROM everwatch.installation
    ) AS least_epoch
    FROM everwatch.services
    WHERE id = $1 AND live_name IS NOT NULL FOR KEY SHARE
), changed AS (
    UPDATE everwatch.observers o
    SET owner = me.id, last_owner = me.id, service = me.name, seq = 0,
        epoch = greatest(o.epoch + 1, me.least_epoch),
        trace = CASE WHEN o.trace_epoch = o.epoch THEN o.trace END,
        run_version = ($10::jsonb -> o.kind ->> 1)::int,
        heard = o.dealt, commit_seq = 0, ordered = false, isolated = o.isolated OR u.isolate,
        target = CASE WHEN o.owner IS NOT NULL THEN o.target END,
        claimed_at = now(), changed_at = now(), changes = o.changes + 1,
        event = CASE WHEN o.last_owner <> me.id THEN 'moved' ELSE 'started' END,
        (status, reason) = (
            SELECT
                CASE WHEN o.due_at > now() THEN 'retrying'
                     WHEN budget IS NOT NULL OR cold OR hours THEN 'created' ELSE 'processing' END,
                CASE WHEN o.due_at > now() AND o.attempt = 0
                         THEN 'backing off: ' || o.burials || ' services in a row died under it'
                     WHEN o.due_at > now()
                         THEN 'backing off after ' || o.attempt || ' failures; see its last error'
                     WHEN budget IS NOT NULL THEN 'waiting for budget ' || budget
                     WHEN cold THEN concat('waiting for its runner to start', ': ' || u.note)
                     WHEN hours THEN 'checking its active hours'
                     WHEN o.failing THEN 'trying again; it has not worked since it began to fail'
                     ELSE 'running' END
            FROM (
                -- Looking for a word costs less than parsing the spec.
                SELECT coalesce(
                        CASE WHEN strpos(o.spec::text, '"budget"') > 0 THEN o.spec ->> 'budget' END,
                        $7::jsonb ->> o.kind
                    ) AS budget,
                    strpos(o.spec::text, '"active"') > 0 AND o.spec -> 'active' IS NOT NULL AS hours,
                    NOT $8 OR o.isolated OR u.note IS NOT NULL OR o.kind = ANY($9::text[])
                        OR (strpos(o.spec::text, '"isolation"') > 0
                            AND o.spec ->> 'isolation' = 'process') IS TRUE AS cold
                OFFSET 0
            ) waits
        )
    FROM me, (
            SELECT unnest($2::bigint[]), unnest($3::bigint[]), unnest($4::bigint[]),
                unnest($5::text[]), unnest($6::bool[])
        ) u(id, ticket, epoch, note, isolate), LATERAL (
            -- Every condition stands in here. On `o`, they would look so selective to a plan
            -- made for a small table that it began with a scan of all of that.
            SELECT id FROM everwatch.observers f
            WHERE f.id = u.id AND f.wanted = 'run' AND f.ending IS NULL
              -- A spec that was checked against other code is claimed once we have vouched for it.
              AND f.checked = $10::jsonb -> f.kind ->> 0
              AND least(f.state_version, f.back_to) <= ($10::jsonb -> f.kind ->> 1)::int
              AND (f.refused_in = f.generation AND me.id = ANY(f.refused_by)) IS NOT TRUE
              AND CASE WHEN u.epoch IS NULL THEN f.owner IS NULL AND f.ticket = u.ticket
                            AND (coalesce(f.head, f.twin) IS NULL OR f.target = me.id)
                       ELSE f.owner = me.id AND f.epoch = u.epoch END
              AND f.pool IS NOT DISTINCT FROM me.pool
            FOR NO KEY UPDATE SKIP LOCKED
        ) free
    WHERE o.id = free.id
    RETURNING {claimed}, o.changes, o.event, o.status, o.reason, o.service
), {log}
SELECT id, epoch, name, kind, spec, attempt, wait, told, failing, trace, isolated, stateful,
    state_version, has_kin, seen
FROM changed

-- name: claimed
o.id, o.epoch, o.name, o.kind, o.spec::text, o.attempt,
coalesce(greatest(0, date_part('epoch', o.due_at - now())), 0) AS wait,
o.status = 'processing' AS told, o.failing, o.trace, o.isolated, o.stateful, o.state_version,
coalesce(o.head, o.twin) IS NOT NULL AS has_kin,
-- Up to when earlier copies had data and sent it on. Postgres loses the beats in a crash.
CASE WHEN o.epoch > 1 THEN date_part('epoch', coalesce(
    (SELECT least(b.at, b.sent) FROM everwatch.beats b WHERE b.observer = o.id), o.created_at
)) END AS seen

-- name: free
LATERAL (SELECT id FROM everwatch.observers WHERE id = u.id FOR NO KEY UPDATE SKIP LOCKED) free

-- name: inspect
SELECT {claimed}, owner, ticket, ordered,
    owner IS NULL AND coalesce(head, twin) IS NOT NULL AND target IS DISTINCT FROM $2 AS elsewhere
FROM everwatch.observers o WHERE id = ANY($1::bigint[])

-- name: vouch
UPDATE everwatch.observers o SET checked = u.digest
FROM unnest($1::bigint[], $2::bigint[], $3::text[]) u(id, generation, digest), {free}
WHERE o.id = free.id AND o.generation = u.generation

-- name: refuse
-- Service $1 does not take these, so a move there is off. `crowded` has `arranging` choose again.
UPDATE everwatch.observers o
SET refused_in = o.generation,
    refused_by = array_append(CASE WHEN refused_in = o.generation THEN refused_by END, $1::bigint),
    target = CASE WHEN o.owner IS NULL THEN o.target ELSE nullif(o.target, $1) END
FROM unnest($2::bigint[], $3::bigint[]) u(id, generation), {free}
WHERE o.id = free.id AND o.generation = u.generation

-- name: forget_refusals
UPDATE everwatch.observers o
SET refused_by = ARRAY(SELECT unnest(refused_by) EXCEPT SELECT unnest(them))
FROM (
    SELECT id, array_agg(them) FROM unnest($1::bigint[], $2::bigint[]) e(id, them) GROUP BY id
) u(id, them), {free}
WHERE o.id = free.id

-- name: downgrade
-- The version of their state, or a higher one, takes the order back.
WITH changed AS (
    UPDATE everwatch.observers
    SET back_to = CASE WHEN $2 < state_version THEN $2 END,
        event = 'downgrade', changes = changes + 1
    WHERE id = ANY($1::bigint[])
      AND back_to IS DISTINCT FROM CASE WHEN $2::int < state_version THEN $2 END
    RETURNING id, changes, event, status, reason, service, epoch, attempt, failing
), {log}
SELECT count(*) FROM changed

-- name: void
-- The message is about to be dropped. Whoever next frees or places the row issues a new ticket.
-- A locked row keeps its ticket, which is then like one whose message was lost.
UPDATE everwatch.observers o
SET ticket = NULL, target = CASE WHEN o.owner IS NOT NULL THEN o.target END
FROM unnest($1::bigint[], $2::bigint[]) u(id, ticket), {free}
WHERE o.id = free.id AND o.ticket = u.ticket
RETURNING o.owner IS NULL AND coalesce(o.head, o.twin) IS NOT NULL

-- name: reissue
UPDATE everwatch.observers o SET ticket = u.ticket
FROM unnest($2::bigint[], $3::bigint[], $4::bigint[]) u(id, epoch, ticket), {free}
WHERE o.id = free.id AND o.epoch = u.epoch AND o.owner IS NOT DISTINCT FROM $1
RETURNING o.id, o.ticket

-- name: call_off
-- Moves to a service that no longer takes work.
UPDATE everwatch.observers SET target = NULL WHERE id = ANY (ARRAY(
    SELECT id FROM everwatch.observers
    WHERE target IS NOT NULL AND owner IS NOT DISTINCT FROM $1 AND target <> ALL($2::bigint[])
      AND target <> 0
    FOR UPDATE SKIP LOCKED
))

-- name: fence
-- Locks the rows of the copies that are still current, notes the number of each one's last entry,
-- and returns the number up to which they were stored before.
UPDATE everwatch.observers o
SET commit_seq = greatest(o.commit_seq, u.number), stateful = o.stateful OR u.stateful,
    state_version = CASE WHEN u.stateful THEN o.run_version ELSE o.state_version END,
    back_to = CASE WHEN u.stateful AND o.run_version <= o.back_to THEN NULL ELSE o.back_to END
FROM (
    SELECT unnest($2::bigint[]), unnest($3::bigint[]), unnest($4::bigint[]), unnest($5::bool[])
) u(id, epoch, number, stateful), LATERAL (
    SELECT id, commit_seq FROM everwatch.observers WHERE id = u.id FOR NO KEY UPDATE SKIP LOCKED
) free
WHERE o.id = free.id AND o.epoch = u.epoch AND o.owner IS NOT DISTINCT FROM $1
RETURNING o.id, o.epoch, free.commit_seq

-- name: tried
-- After an order the count is the order's to set.
UPDATE everwatch.observers o
SET attempt = u.attempt, due_at = to_timestamp(date_part('epoch', now()) + u.wait),
    error = coalesce(u.error, o.error), stalled = u.stalled,
    error_at = CASE WHEN u.error IS NULL THEN o.error_at ELSE now() END
FROM unnest($1::bigint[], $2::int[], $3::float8[], $4::text[], $5::bool[])
    u(id, attempt, wait, error, stalled)
WHERE o.id = u.id AND NOT o.ordered

-- name: issue
UPDATE everwatch.observers o SET ticket = u.ticket, target = u.target
FROM unnest($1::bigint[], $2::bigint[], $3::bigint[]) u(id, ticket, target), {free}
WHERE o.id = free.id
  AND (o.owner, o.status, o.ticket) IS NOT DISTINCT FROM (NULL, 'created', NULL)
RETURNING o.id, o.ticket, o.pool, o.target

-- name: create
-- A name's epochs go on from those of its earlier holders, purged ones included.
WITH changed AS (
    INSERT INTO everwatch.observers
        (name, kind, pool, spec, labels, follows, ticket, status, reason, event, epoch, trace,
         checked, trace_epoch)
    SELECT u.name, u.kind, u.pool, u.spec::json, u.labels::jsonb, u.follows,
           CASE WHEN u.follows IS NULL THEN u.ticket END, 'created',
           CASE WHEN u.follows IS NULL THEN $8 ELSE $9 END,
           'created', e.epoch, $10::text, $11::jsonb -> u.pool ->> u.kind,
           CASE WHEN $10 IS NOT NULL THEN e.epoch END
    FROM (
        SELECT unnest($1::text[]), unnest($2::text[]), unnest($3::text[]), unnest($4::text[]),
            unnest($5::text[]), unnest($6::bigint[]), unnest($7::bigint[])
    ) u(name, kind, pool, spec, labels, ticket, follows),
    LATERAL (
        SELECT greatest(max(o.epoch), (SELECT epoch_floor FROM everwatch.fleet WHERE id = 1)) AS epoch
        FROM everwatch.observers o WHERE o.name = u.name
    ) e
    RETURNING id, changes, event, status, reason, service, epoch, attempt, failing, name, pool
), {log}, counted AS (
    INSERT INTO everwatch.pools AS p SELECT pool, count(*) FROM changed GROUP BY pool
    ON CONFLICT (name) DO UPDATE SET demand = p.demand + excluded.demand
)
SELECT array_agg(name), array_agg(id), array_agg(epoch), now() FROM changed

-- name: edit
-- A relabel is no order to the service, but a rollout must still see that someone was here.
UPDATE everwatch.observers o
SET pool = u.pool, spec = u.spec::json, labels = u.labels::jsonb,
    checked = CASE WHEN u.relabel THEN o.checked ELSE $6::jsonb -> u.pool ->> o.kind END,
    generation = o.generation + u.relabel::int
FROM unnest($1::bigint[], $2::text[], $3::text[], $4::text[], $5::bool[])
    u(id, pool, spec, labels, relabel)
WHERE o.id = u.id

-- name: trace
UPDATE everwatch.observers SET trace = $2, trace_epoch = epoch WHERE id = ANY($1::bigint[])

-- name: purge
WITH gone AS (
    DELETE FROM everwatch.observers WHERE id = ANY (ARRAY(
        SELECT id FROM everwatch.observers WHERE id = ANY($1::bigint[]) FOR UPDATE SKIP LOCKED
    )) RETURNING epoch
)
UPDATE everwatch.fleet SET epoch_floor = greatest(epoch_floor, (SELECT max(epoch) FROM gone))
WHERE id = 1

-- name: inherit
-- The last error, the events that waited or were parked, and the ids by which a repeat is known.
WITH told AS (
    UPDATE everwatch.observers
    SET (error, error_at) = (SELECT error, error_at FROM everwatch.observers WHERE id = $2)
    WHERE id = $1
)
UPDATE everwatch.inbox SET observer = $1 WHERE observer = $2 AND topic <> 'everwatch.deadline'

-- name: replace
UPDATE everwatch.observers SET grave = -1 WHERE id = ANY($1::bigint[]) AND grave < 1
RETURNING name, id

-- name: restore
WITH heirs AS (
    UPDATE everwatch.observers o SET stateful = true, inherits = o.follows IS NOT DISTINCT FROM u.id,
        (state_version, back_to) = (
            SELECT state_version, back_to FROM everwatch.observers WHERE id = u.id
        )
    FROM unnest($1::bigint[], $2::bigint[]) u(heir, id) WHERE o.id = u.heir
    RETURNING u.heir, u.id, o.inherits AS later
)
INSERT INTO everwatch.state (observer, key, value)
SELECT h.heir, s.key, s.value FROM heirs h JOIN everwatch.state s ON s.observer = h.id
WHERE NOT h.later AND NOT starts_with(s.key, $3)

-- name: followers
SELECT id, follows, inherits FROM everwatch.observers o
WHERE follows IS NOT NULL AND ($1::bigint[] IS NULL OR follows = ANY($1))
  AND NOT EXISTS (SELECT FROM everwatch.observers WHERE id = o.follows AND grave < 0)
FOR UPDATE SKIP LOCKED

-- name: let_go
UPDATE everwatch.observers o
SET follows = NULL, ticket = CASE WHEN o.status = 'created' THEN u.ticket END,
    reason = CASE WHEN o.status = 'created' THEN $3 ELSE o.reason END
FROM unnest($1::bigint[], $2::bigint[]) u(id, ticket) WHERE o.id = u.id
RETURNING o.id, o.ticket, o.pool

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
UPDATE everwatch.observers
SET stateful = true, state_version = CASE WHEN stateful THEN state_version ELSE run_version END
WHERE id = $1

-- name: would_move
SELECT (SELECT name FROM everwatch.observers WHERE id = u.id), u.owner, u.target
FROM unnest($1::bigint[], $2::bigint[], $3::bigint[]) u(id, owner, target)

-- name: move
-- The owner sees the target at its next renewal, and paces the moves.
UPDATE everwatch.observers o SET target = u.target
FROM unnest($1::bigint[], $2::bigint[], $3::bigint[]) u(id, owner, target)
WHERE o.id = u.id AND o.owner IS NOT DISTINCT FROM u.owner AND NOT o.ordered
RETURNING o.name, u.owner, u.target

-- name: direct
-- What `arranging` has decided, unless the row has changed since it was read.
UPDATE everwatch.observers o
SET crowded = u.crowded OR o.max_per_service IS DISTINCT FROM u.most,
    target = coalesce(u.target, o.target),
    ticket = CASE WHEN u.target IS NOT NULL AND o.owner IS NULL THEN u.ticket ELSE o.ticket END,
    turn_at = coalesce(o.turn_at, CASE WHEN (u.target, o.owner, o.twin) IS NOT NULL THEN now() END)
FROM unnest($1::bigint[], $2::bigint[], $3::int[], $4::bigint[], $5::bigint[], $6::bool[])
    u(id, owner, most, target, ticket, crowded), {free}
WHERE o.id = free.id AND o.owner IS NOT DISTINCT FROM u.owner
  AND (u.target IS NULL OR (NOT o.ordered AND (o.owner IS NOT NULL OR o.status = 'created')))
RETURNING o.id, o.ticket, o.target, o.ticket = u.ticket

-- name: owe
UPDATE everwatch.observers SET owed = true, turn_at = now() WHERE id = ANY($1::bigint[])

-- name: take_turn
UPDATE everwatch.observers o SET turn_at = NULL, owed = false
FROM (SELECT id, owed FROM everwatch.observers WHERE id = ANY($1::bigint[])) before
WHERE o.id = before.id
RETURNING o.id, before.owed

-- name: heard
UPDATE everwatch.observers o SET heard = u.dealt
FROM unnest($1::bigint[], $2::bigint[], $3::bigint[]) u(id, epoch, dealt), {free}
WHERE o.id = free.id AND o.epoch = u.epoch

-- name: create_group
INSERT INTO everwatch.observers
    (name, kind, pool, spec, labels, per_observer, max_per_service, status, reason, event)
VALUES ($1, $2, $3, $4, $5, $6, $7, 'group', '', 'created')
RETURNING id, now()

-- name: order_groups
-- Their observers have had the order. It is kept here for those that are yet to be made.
UPDATE everwatch.observers o
SET wanted = u.wanted, generation = o.generation + 1, changed_at = now(),
    status = CASE WHEN u.wanted = 'stop' THEN 'deleted' ELSE o.status END,
    grave = CASE WHEN u.wanted = 'stop' THEN o.id ELSE 0 END
FROM unnest($1::bigint[], $2::text[]) u(id, wanted) WHERE o.id = u.id

-- name: enlist
-- Makes new rows part of a group or a pair.
UPDATE everwatch.observers o SET head = u.head, number = u.number, max_per_service = u.most
FROM unnest($1::bigint[], $2::bigint[], $3::int[], $4::int[]) u(id, head, number, most)
WHERE o.id = u.id

-- name: pair
-- A copy that runs is told, as it is of new items.
UPDATE everwatch.observers o
SET twin = u.twin, standby = u.standby, dealt = o.dealt + (o.owner IS NOT NULL)::int
FROM unnest($1::bigint[], $2::bigint[], $3::bool[]) u(id, twin, standby) WHERE o.id = u.id

-- name: reshape
-- The rows of one entry, whose own is $2.
UPDATE everwatch.observers
SET pool = $3, spec = $4, labels = $5, max_per_service = $7,
    checked = CASE WHEN spec::text = $4::json::text THEN checked END,
    per_observer = CASE WHEN id = $2 THEN $6::int END, generation = generation + (id = $2)::int,
    crowded = crowded OR (max_per_service IS DISTINCT FROM $7 AND coalesce(head, twin) IS NOT NULL)
WHERE id = ANY($1::bigint[])

-- name: resize
-- Observers whose items have changed, and their standbys.
UPDATE everwatch.observers o SET size = u.size, dealt = o.dealt + (u.tell AND o.owner IS NOT NULL)::int
FROM unnest($1::bigint[], $2::int[], $3::bool[]) u(id, size, tell) WHERE o.id = u.id
