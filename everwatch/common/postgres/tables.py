"""The schema. Migrations are checked against it, and the manager's reads are built on it.

There are no foreign keys: they would double the cost of every batch, and the only deletes are
those of retention, which removes an observer's other rows first.
"""

from typing import Any

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    DateTime,
    Double,
    Identity,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    text,
)
from sqlalchemy.dialects.postgresql import ARRAY, JSONB

SCHEMA = "everwatch"
metadata = MetaData(schema=SCHEMA)

Time = DateTime(timezone=True)
# Compared by bytes: quick, and the same order on every server.
Key = Text(collation="C")
_DRAWN = "left(gen_random_uuid()::text, 8)"


def table(name: str, *parts: Any, **options: Any) -> Table:
    return Table(name, metadata, *parts, **options)


def serial(name: str = "id") -> Column[int]:
    return Column(name, BigInteger, Identity(), primary_key=True)


def key(name: str, kind: Any) -> Column[Any]:
    return Column(name, kind, primary_key=True, autoincrement=False)


def column(name: str, kind: Any, default: str | None = None) -> Column[Any]:
    return Column(name, kind, nullable=False, server_default=text(default) if default else None)


def partial(name: str, *columns: str, where: str) -> Index:
    return Index(name, *columns, postgresql_where=text(where))


# One row, with id 1.
table(
    "fleet",
    key("id", Integer),
    # The highest epoch of any purged observer. New ones start above it.
    column("epoch_floor", BigInteger, "0"),
    # Who does the upkeep, and when it last did.
    column("keeper", Text, "''"),
    column("kept_at", Time, "now()"),
    # Subscriptions have changed since the broker's bindings were made to match.
    column("rebind", Boolean, "false"),
    # The broker may still have the queues of 0.1.0.
    column("old_queues", Boolean, "false"),
    # Code that knows this revision can work on this database. A migration may raise it.
    column("oldest_schema", Text, "'0002'"),
    # When the inboxes are next to be measured.
    column("measure_at", Time, "now()"),
)

# One row, with id 1: what every process must agree on. See `installation`.
table(
    "installation",
    key("id", Integer),
    column("identity", Text, _DRAWN),
    column("prefix", Text),
    column("virtual_host", Text),
    column("term", Double),
    # Where its broker has been reached, and what the marker on that broker is called.
    column("addresses", ARRAY(Text), "'{}'"),
    column("mark", Text, _DRAWN),
    column("generation", BigInteger, "0"),
    # The Postgres that it began on. On any other, epochs follow the clock, so that none repeats.
    Column("lineage", Text, server_default=text("everwatch.lineage()")),
)

services = table(
    "services",
    serial(),
    column("name", Text),
    # The name while it lives, else null. A key, so that clearing it waits for claims under way.
    Column("live_name", Text, unique=True),
    column("status", Text, "'alive'"),
    column("pool", Text),
    column("version", Text),
    column("host", Text),
    column("pid", Integer),
    column("capacity", Integer),
    column("kinds", ARRAY(Text)),
    # Its record of each of those, and a hash of them all.
    column("offers", JSON, "'[]'"),
    column("code", Text, "''"),
    # Of its keys for stored secrets.
    column("key_ids", ARRAY(Text), "'{}'"),
    column("draining", Boolean, "false"),
    column("started_at", Time, "now()"),
    column("renewed_at", Time, "now()"),
    column("lease_until", Time),
    column("renewals", BigInteger, "0"),
    Column("proved_at", Time),
    Column("ended_at", Time),
    # The rest is what the service said of itself at its last renewal.
    column("ready", Boolean, "false"),
    column("busy", Boolean, "false"),
    # The queue whose canary it holds, and the transaction that renewed it under its lock.
    Column("witness", Text),
    Column("locked_in", BigInteger),
    column("note", Text, "''"),
    column("cpu", Double, "0"),
    column("memory", BigInteger, "0"),
    # How many more observers it could give a runner of their own.
    column("spare_runners", Integer, "0"),
)

# As last registered. They outlive their services, so that an idle pool can take orders.
kinds = table(
    "kinds",
    key("name", Text),
    key("pool", Text),
    column("info", JSON),
    # Where every release of its code has had secret fields: an old observer may still hold one.
    column("secret_schemas", ARRAY(Text), "'{}'"),
    column("service", BigInteger),
)

# `demand` is never less than the number of the pool's observers that need a slot.
pools = table("pools", key("name", Text), column("demand", BigInteger, "0"))

observers = table(
    "observers",
    serial(),
    column("name", Key),
    # 0 until it is deleted and then its id, which frees the name. -1 while it is still stopping,
    # if a new observer has taken the name.
    column("grave", BigInteger, "0"),
    column("kind", Text),
    column("pool", Text),
    column("spec", JSON),
    column("labels", JSONB),
    column("status", Text),
    column("reason", Text),
    # The last event in its history, and that event's number.
    column("event", Text),
    column("changes", BigInteger, "1"),
    column("wanted", Text, "'run'"),
    column("generation", BigInteger, "1"),
    column("ordered", Boolean, "false"),
    Column("owner", BigInteger),
    Column("service", Text),
    Column("last_owner", BigInteger),
    # The service that it is to move to.
    Column("target", BigInteger),
    column("epoch", BigInteger, "0"),
    column("seq", Integer, "0"),
    Column("ticket", BigInteger),
    column("attempt", Integer, "0"),
    Column("due_at", Time),
    Column("error", Text),
    Column("error_at", Time),
    column("failing", Boolean, "false"),
    # While `attempt` is above 0: the last failure was a stall.
    column("stalled", Boolean, "false"),
    column("burials", Integer, "0"),
    column("isolated", Boolean, "false"),
    column("stateful", Boolean, "false"),
    # The version that wrote its state, a lower one that may have it too, and that of its last copy.
    column("state_version", Integer, "1"),
    Column("back_to", Integer),
    column("run_version", Integer, "1"),
    # The digest of an offer whose rules take its spec.
    Column("checked", Text),
    # The services whose runners have refused it, in that generation.
    Column("refused_by", ARRAY(BigInteger)),
    Column("refused_in", BigInteger),
    # The number of the last commit that was stored in this epoch.
    column("commit_seq", BigInteger, "0"),
    # The trace of the last order, for the start that follows epoch `trace_epoch`.
    Column("trace", Text),
    Column("trace_epoch", BigInteger),
    column("created_at", Time, "now()"),
    column("changed_at", Time, "now()"),
    Column("claimed_at", Time),
    # See `lifecycle.Row`.
    column("rerun", Boolean, "false"),
    Column("ending", Text),
    Column("ending_reason", Text),
    # The observer of its name that must end before it starts, and whether it takes that state.
    Column("follows", BigInteger),
    column("inherits", Boolean, "false"),
    # A group's own row has this and the status `group`. It never runs.
    Column("per_observer", Integer),
    # Of a group's observer: the group's row, the N of `NAME.N`, and how many items it has.
    Column("head", BigInteger),
    Column("number", Integer),
    column("size", Integer, "0"),
    # How often its items have changed, and the count at which its copy last learnt them.
    column("dealt", BigInteger, "0"),
    column("heard", BigInteger, "0"),
    # With standby: the other copy's row, and whether this is the second, which has no `size`.
    Column("twin", BigInteger),
    column("standby", Boolean, "false"),
    Column("max_per_service", Integer),
    # It may share a service with its twin, or with too many of its group.
    column("crowded", Boolean, "false"),
    # Since when it waits for its twin, to move to `target` or for the restart that it is `owed`.
    Column("turn_at", Time),
    column("owed", Boolean, "false"),
    partial("observers_members", "head", "number", where="head IS NOT NULL"),
    partial("observers_room", "head", "size", where="size > 0"),
    partial("observers_redealt", "owner", where="dealt <> heard"),
    partial(
        "observers_unsettled",
        "pool",
        where="crowded OR turn_at IS NOT NULL OR (coalesce(head, twin) IS NOT NULL "
        "AND owner IS NULL AND status = 'created' AND target IS NULL)",
    ),
    Index("observers_name", "name", "grave", unique=True),
    partial("observers_owner", "owner", where="owner IS NOT NULL"),
    partial("observers_waiting", "pool", where="owner IS NULL AND status = 'created'"),
    partial("observers_ordered", "owner", where="ordered"),
    partial("observers_moving", "target", where="target IS NOT NULL"),
    partial("observers_deleted", "changed_at", where="grave <> 0"),
    Index(
        "observers_secrets",
        text("((spec -> 'secrets')::jsonb)"),
        postgresql_using="gin",
        # So that no other observer's spec is parsed when its row is written.
        postgresql_where=text("""grave = 0 AND strpos(spec::text, '"secrets"') > 0"""),
    ),
    partial("observers_following", "follows", where="follows IS NOT NULL"),
    # With the rows of groups and pairs, which are failing if another of their rows is.
    partial(
        "observers_failing",
        *("name", "grave"),
        where="failing OR per_observer IS NOT NULL OR twin IS NOT NULL",
    ),
    # Those that need more of a service than a slot and their kind.
    partial(
        "observers_demanding",
        "owner",
        where="isolated OR max_per_service IS NOT NULL OR refused_in IS NOT NULL "
        """OR strpos(spec::text, '"isolation"') > 0""",
    ),
    partial("observers_retried", "id", where="(status = 'failed' OR attempt > 0) AND grave = 0"),
)

# Which observer of a group has each item. A standby has those of its twin.
items = table(
    "items",
    key("head", BigInteger),
    key("item", Key),
    column("observer", BigInteger),
    Index("items_observer", "observer"),
)

history = table(
    "history",
    key("observer", BigInteger),
    key("n", BigInteger),
    column("at", Time, "now()"),
    column("event", Text),
    column("status", Text),
    column("reason", Text),
    Column("service", Text),
    column("epoch", BigInteger),
    column("attempt", Integer),
    column("failing", Boolean, "false"),
    Index("history_at", "at", postgresql_using="brin"),
)

# History that is not yet on the events exchange: one row for each statement that wrote some.
announcements = table(
    "announcements",
    serial(),
    column("at", Time, "now()"),
    column("observers", ARRAY(BigInteger)),
    column("ns", ARRAY(BigInteger)),
)

# History events a minute. The row for the minute at Unix time 0 holds the total of all time.
activity = table("activity", key("minute", Time), key("event", Text), column("count", BigInteger))

table(
    "idempotency",
    key("key", Key),
    column("fingerprint", Text),
    column("observer", BigInteger),
    column("at", Time, "now()"),
    Index("idempotency_at", "at"),
)

state = table("state", key("observer", BigInteger), key("key", Key), column("value", LargeBinary))


def envelope() -> list[Column[Any]]:
    texts = [column(name, Key) for name in ("event_id", "topic", "source")]
    return [*texts, column("body", LargeBinary), column("time", Double)]


outbox = table(
    "outbox",
    serial(),
    *envelope(),
    # Of a batch: its events' ids, and how many it holds beyond the first.
    Column("ids", Text),
    column("more", Integer, "0"),
    partial("outbox_batches", "more", where="more > 0"),
)

# Committed events that the broker would not take.
oversized = table("oversized", serial(), *envelope(), column("at", Time, "now()"))

refusals = table("refusals", key("reason", Text), column("count", BigInteger))

table(
    "subscriptions",
    key("observer", BigInteger),
    key("pattern", Key),
    column("stem", Key),
    Index("subscriptions_stem", "stem"),
)

# The keys with which the inbox queue is bound to the events exchange.
table("bindings", key("pattern", Key))

inbox = table(
    "inbox",
    serial("seq"),
    column("observer", BigInteger),
    *envelope(),
    # pending, parked, or done: kept without its body, to recognise a repeat.
    column("state", Text, "'pending'"),
    column("failures", Integer, "0"),
    Column("error", Text),
    Column("done_at", Time),
    # Its body's id in `bodies`, if it is not in this row.
    Column("shared", BigInteger),
    # Keeps apart the ids of different feeds.
    column("scope", Key, "''"),
    Index("inbox_event", "observer", "event_id", "scope", unique=True),
    partial("inbox_open", "observer", "state", "seq", where="state <> 'done'"),
    partial("inbox_done", "done_at", where="state = 'done'"),
    partial("inbox_shared", "shared", where="shared IS NOT NULL AND state <> 'done'"),
)

table("bodies", serial(), column("body", LargeBinary))

# Inboxes that have been large. `fill` is the share of the limit, as last measured.
backlogs = table(
    "backlogs",
    key("observer", BigInteger),
    column("fill", Double),
    column("missed", BigInteger, "0"),
    Column("warned_at", Time),
)

# On their way to `backlogs.missed`: appended here, so that deliveries wait for no row.
table("misses", serial(), column("observer", BigInteger), column("count", BigInteger))

secrets = table(
    "secrets",
    key("name", Key),
    column("key_id", Text),
    column("ciphertext", LargeBinary),
    column("changed_at", Time, "now()"),
)

budgets = table(
    "budgets",
    key("name", Text),
    column("rate", Text),
    # Unix seconds on the database's clock; see `rate_window`.
    column("held_until", Double, "0"),
    column("paced_until", Double, "0"),
    column("uses", JSON, "'[]'"),
)

# See `questions`.
table(
    "questions",
    serial(),
    column("service", BigInteger),
    column("kind", Text),
    column("params", ARRAY(LargeBinary)),
    # Whether those are whole specs, of observers that are about to move.
    column("specs", Boolean),
    Column("answer", LargeBinary),
    column("at", Time, "now()"),
    prefixes=["UNLOGGED"],
)

# These two are written often and may be lost in a crash of Postgres.
_UNLOGGED = ["UNLOGGED"]
beats = table(
    "beats",
    key("observer", BigInteger),
    column("at", Time),
    # Up to when the broker has what it emitted, if that is earlier. A gap would begin there.
    Column("sent", Time),
    prefixes=_UNLOGGED,
)
logs = table(
    "logs",
    key("observer", BigInteger),
    serial(),
    column("at", Time),
    column("level", Text),
    column("message", Text),
    column("service", Text),
    column("epoch", BigInteger),
    prefixes=_UNLOGGED,
)

rollouts = table(
    "rollouts",
    serial(),
    column("status", Text, "'running'"),
    column("reason", Text, "''"),
    Column("error", Text),
    column("options", JSON),
    # Time spent on the current batch, counted only while a manager could look at it.
    column("waited", Double, "0"),
    column("created_at", Time, "now()"),
    column("looked_at", Time, "now()"),
    # A few of the observers for which it was rolled back.
    column("at_fault", JSON, "'[]'"),
)

rollout_steps = table(
    "rollout_steps",
    key("rollout", BigInteger),
    key("n", Integer),
    column("name", Key),
    column("action", Text),
    Column("before", JSON),
    Column("after", JSON),
    column("state", Text, "'planned'"),
    Column("observer", BigInteger),
    # The observer's generation as this step expects to find it. Any other is an operator's order.
    Column("generation", BigInteger),
    # What the observer was before the step, for the undo.
    column("paused", Boolean, "false"),
    Column("ending", Text),
    Column("ending_reason", Text),
    Index("rollout_steps_observer", "rollout", "observer"),
)
