"""The first schema."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects import postgresql

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "fleet",
        sa.Column("id", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("epoch_floor", sa.BigInteger(), server_default=sa.text("0"), nullable=False),
        sa.Column("keeper", sa.Text(), server_default=sa.text("''"), nullable=False),
        sa.Column(
            "kept_at", sa.DateTime(timezone=True), server_default=sa.text("now()"), nullable=False
        ),
        sa.Column("rebind", sa.Boolean(), server_default=sa.text("false"), nullable=False),
        sa.PrimaryKeyConstraint("id"),
        schema="everwatch",
    )
    op.create_table(
        "services",
        sa.Column("id", sa.BigInteger(), sa.Identity(always=False), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("live_name", sa.Text(), nullable=True),
        sa.Column("status", sa.Text(), server_default=sa.text("'alive'"), nullable=False),
        sa.Column("pool", sa.Text(), nullable=False),
        sa.Column("version", sa.Text(), nullable=False),
        sa.Column("host", sa.Text(), nullable=False),
        sa.Column("pid", sa.Integer(), nullable=False),
        sa.Column("capacity", sa.Integer(), nullable=False),
        sa.Column("kinds", postgresql.ARRAY(sa.Text()), nullable=False),
        sa.Column("draining", sa.Boolean(), server_default=sa.text("false"), nullable=False),
        sa.Column(
            "started_at",
            sa.DateTime(timezone=True),
            server_default=sa.text("now()"),
            nullable=False,
        ),
        sa.Column(
            "renewed_at",
            sa.DateTime(timezone=True),
            server_default=sa.text("now()"),
            nullable=False,
        ),
        sa.Column("lease_until", sa.DateTime(timezone=True), nullable=False),
        sa.Column("renewals", sa.BigInteger(), server_default=sa.text("0"), nullable=False),
        sa.Column("ended_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("ready", sa.Boolean(), server_default=sa.text("false"), nullable=False),
        sa.Column("busy", sa.Boolean(), server_default=sa.text("false"), nullable=False),
        sa.Column("on_broker", sa.Boolean(), server_default=sa.text("false"), nullable=False),
        sa.Column("note", sa.Text(), server_default=sa.text("''"), nullable=False),
        sa.Column("cpu", sa.Double(), server_default=sa.text("0"), nullable=False),
        sa.Column("memory", sa.BigInteger(), server_default=sa.text("0"), nullable=False),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("live_name"),
        schema="everwatch",
    )
    op.create_table(
        "kinds",
        sa.Column("name", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("pool", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("info", sa.JSON(), nullable=False),
        sa.Column("service", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("name", "pool"),
        schema="everwatch",
    )
    op.create_table(
        "pools",
        sa.Column("name", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("demand", sa.BigInteger(), server_default=sa.text("0"), nullable=False),
        sa.PrimaryKeyConstraint("name"),
        schema="everwatch",
    )
    op.create_table(
        "observers",
        sa.Column("id", sa.BigInteger(), sa.Identity(always=False), nullable=False),
        sa.Column("name", sa.Text(collation="C"), nullable=False),
        sa.Column("grave", sa.BigInteger(), server_default=sa.text("0"), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("pool", sa.Text(), nullable=False),
        sa.Column("spec", sa.JSON(), nullable=False),
        sa.Column("labels", postgresql.JSONB(astext_type=sa.Text()), nullable=False),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("reason", sa.Text(), nullable=False),
        sa.Column("event", sa.Text(), nullable=False),
        sa.Column("changes", sa.BigInteger(), server_default=sa.text("1"), nullable=False),
        sa.Column("wanted", sa.Text(), server_default=sa.text("'run'"), nullable=False),
        sa.Column("generation", sa.BigInteger(), server_default=sa.text("1"), nullable=False),
        sa.Column("ordered", sa.Boolean(), server_default=sa.text("false"), nullable=False),
        sa.Column("owner", sa.BigInteger(), nullable=True),
        sa.Column("service", sa.Text(), nullable=True),
        sa.Column("last_owner", sa.BigInteger(), nullable=True),
        sa.Column("target", sa.BigInteger(), nullable=True),
        sa.Column("epoch", sa.BigInteger(), server_default=sa.text("0"), nullable=False),
        sa.Column("seq", sa.Integer(), server_default=sa.text("0"), nullable=False),
        sa.Column("ticket", sa.BigInteger(), nullable=True),
        sa.Column("attempt", sa.Integer(), server_default=sa.text("0"), nullable=False),
        sa.Column("due_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("error", sa.Text(), nullable=True),
        sa.Column("burials", sa.Integer(), server_default=sa.text("0"), nullable=False),
        sa.Column("isolated", sa.Boolean(), server_default=sa.text("false"), nullable=False),
        sa.Column("stateful", sa.Boolean(), server_default=sa.text("false"), nullable=False),
        sa.Column("commit_seq", sa.BigInteger(), server_default=sa.text("0"), nullable=False),
        sa.Column("trace", sa.Text(), nullable=True),
        sa.Column("trace_epoch", sa.BigInteger(), nullable=True),
        sa.Column(
            "created_at",
            sa.DateTime(timezone=True),
            server_default=sa.text("now()"),
            nullable=False,
        ),
        sa.Column(
            "changed_at",
            sa.DateTime(timezone=True),
            server_default=sa.text("now()"),
            nullable=False,
        ),
        sa.Column("claimed_at", sa.DateTime(timezone=True), nullable=True),
        sa.PrimaryKeyConstraint("id"),
        schema="everwatch",
    )
    op.create_index(
        "observers_deleted",
        "observers",
        ["changed_at"],
        unique=False,
        schema="everwatch",
        postgresql_where=sa.text("grave <> 0"),
    )
    op.create_index(
        "observers_moving",
        "observers",
        ["target"],
        unique=False,
        schema="everwatch",
        postgresql_where=sa.text("target IS NOT NULL"),
    )
    op.create_index(
        "observers_name", "observers", ["name", "grave"], unique=True, schema="everwatch"
    )
    op.create_index(
        "observers_ordered",
        "observers",
        ["owner"],
        unique=False,
        schema="everwatch",
        postgresql_where=sa.text("ordered"),
    )
    op.create_index(
        "observers_owner",
        "observers",
        ["owner"],
        unique=False,
        schema="everwatch",
        postgresql_where=sa.text("owner IS NOT NULL"),
    )
    op.create_index(
        "observers_waiting",
        "observers",
        ["pool"],
        unique=False,
        schema="everwatch",
        postgresql_where=sa.text("owner IS NULL AND status = 'created'"),
    )
    op.create_table(
        "history",
        sa.Column("observer", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("n", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column(
            "at", sa.DateTime(timezone=True), server_default=sa.text("now()"), nullable=False
        ),
        sa.Column("event", sa.Text(), nullable=False),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("reason", sa.Text(), nullable=False),
        sa.Column("service", sa.Text(), nullable=True),
        sa.Column("epoch", sa.BigInteger(), nullable=False),
        sa.Column("attempt", sa.Integer(), nullable=False),
        sa.PrimaryKeyConstraint("observer", "n"),
        schema="everwatch",
    )
    op.create_index(
        "history_at", "history", ["at"], unique=False, schema="everwatch", postgresql_using="brin"
    )
    op.create_table(
        "announcements",
        sa.Column("id", sa.BigInteger(), sa.Identity(always=False), nullable=False),
        sa.Column(
            "at", sa.DateTime(timezone=True), server_default=sa.text("now()"), nullable=False
        ),
        sa.Column("observers", postgresql.ARRAY(sa.BigInteger()), nullable=False),
        sa.Column("ns", postgresql.ARRAY(sa.BigInteger()), nullable=False),
        sa.PrimaryKeyConstraint("id"),
        schema="everwatch",
    )
    op.create_table(
        "activity",
        sa.Column("minute", sa.DateTime(timezone=True), autoincrement=False, nullable=False),
        sa.Column("event", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("count", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("minute", "event"),
        schema="everwatch",
    )
    op.create_table(
        "idempotency",
        sa.Column("key", sa.Text(collation="C"), autoincrement=False, nullable=False),
        sa.Column("fingerprint", sa.Text(), nullable=False),
        sa.Column("observer", sa.BigInteger(), nullable=False),
        sa.Column(
            "at", sa.DateTime(timezone=True), server_default=sa.text("now()"), nullable=False
        ),
        sa.PrimaryKeyConstraint("key"),
        schema="everwatch",
    )
    op.create_index("idempotency_at", "idempotency", ["at"], unique=False, schema="everwatch")
    op.create_table(
        "state",
        sa.Column("observer", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("key", sa.Text(collation="C"), autoincrement=False, nullable=False),
        sa.Column("value", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("observer", "key"),
        schema="everwatch",
    )
    op.create_table(
        "outbox",
        sa.Column("id", sa.BigInteger(), sa.Identity(always=False), nullable=False),
        sa.Column("event_id", sa.Text(collation="C"), nullable=False),
        sa.Column("topic", sa.Text(collation="C"), nullable=False),
        sa.Column("source", sa.Text(collation="C"), nullable=False),
        sa.Column("body", sa.LargeBinary(), nullable=False),
        sa.Column("time", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
        schema="everwatch",
    )
    op.create_table(
        "subscriptions",
        sa.Column("observer", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("pattern", sa.Text(collation="C"), autoincrement=False, nullable=False),
        sa.Column("stem", sa.Text(collation="C"), nullable=False),
        sa.PrimaryKeyConstraint("observer", "pattern"),
        schema="everwatch",
    )
    op.create_index(
        "subscriptions_stem", "subscriptions", ["stem"], unique=False, schema="everwatch"
    )
    op.create_table(
        "bindings",
        sa.Column("pattern", sa.Text(collation="C"), autoincrement=False, nullable=False),
        sa.PrimaryKeyConstraint("pattern"),
        schema="everwatch",
    )
    op.create_table(
        "inbox",
        sa.Column("seq", sa.BigInteger(), sa.Identity(always=False), nullable=False),
        sa.Column("observer", sa.BigInteger(), nullable=False),
        sa.Column("event_id", sa.Text(collation="C"), nullable=False),
        sa.Column("topic", sa.Text(collation="C"), nullable=False),
        sa.Column("source", sa.Text(collation="C"), nullable=False),
        sa.Column("body", sa.LargeBinary(), nullable=False),
        sa.Column("time", sa.Double(), nullable=False),
        sa.Column("state", sa.Text(), server_default=sa.text("'pending'"), nullable=False),
        sa.Column("failures", sa.Integer(), server_default=sa.text("0"), nullable=False),
        sa.Column("error", sa.Text(), nullable=True),
        sa.Column("done_at", sa.DateTime(timezone=True), nullable=True),
        sa.PrimaryKeyConstraint("seq"),
        schema="everwatch",
    )
    op.create_index(
        "inbox_done",
        "inbox",
        ["done_at"],
        unique=False,
        schema="everwatch",
        postgresql_where=sa.text("state = 'done'"),
    )
    op.create_index(
        "inbox_event", "inbox", ["observer", "event_id"], unique=True, schema="everwatch"
    )
    op.create_index(
        "inbox_open",
        "inbox",
        ["observer", "state", "seq"],
        unique=False,
        schema="everwatch",
        postgresql_where=sa.text("state <> 'done'"),
    )
    op.create_table(
        "budgets",
        sa.Column("name", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("rate", sa.Text(), nullable=False),
        sa.Column("held_until", sa.Double(), server_default=sa.text("0"), nullable=False),
        sa.Column("paced_until", sa.Double(), server_default=sa.text("0"), nullable=False),
        sa.Column("uses", sa.JSON(), server_default=sa.text("'[]'"), nullable=False),
        sa.PrimaryKeyConstraint("name"),
        schema="everwatch",
    )
    op.create_table(
        "beats",
        sa.Column("observer", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("at", sa.DateTime(timezone=True), nullable=False),
        sa.PrimaryKeyConstraint("observer"),
        schema="everwatch",
        prefixes=["UNLOGGED"],
    )
    op.create_table(
        "logs",
        sa.Column("observer", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("id", sa.BigInteger(), sa.Identity(always=False), nullable=False),
        sa.Column("at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("level", sa.Text(), nullable=False),
        sa.Column("message", sa.Text(), nullable=False),
        sa.Column("service", sa.Text(), nullable=False),
        sa.Column("epoch", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("observer", "id"),
        schema="everwatch",
        prefixes=["UNLOGGED"],
    )
    op.create_table(
        "rollouts",
        sa.Column("id", sa.BigInteger(), sa.Identity(always=False), nullable=False),
        sa.Column("status", sa.Text(), server_default=sa.text("'running'"), nullable=False),
        sa.Column("reason", sa.Text(), server_default=sa.text("''"), nullable=False),
        sa.Column("error", sa.Text(), nullable=True),
        sa.Column("options", sa.JSON(), nullable=False),
        sa.Column("waited", sa.Double(), server_default=sa.text("0"), nullable=False),
        sa.Column(
            "created_at",
            sa.DateTime(timezone=True),
            server_default=sa.text("now()"),
            nullable=False,
        ),
        sa.Column(
            "looked_at", sa.DateTime(timezone=True), server_default=sa.text("now()"), nullable=False
        ),
        sa.PrimaryKeyConstraint("id"),
        schema="everwatch",
    )
    op.create_table(
        "rollout_steps",
        sa.Column("rollout", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("n", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("name", sa.Text(collation="C"), nullable=False),
        sa.Column("action", sa.Text(), nullable=False),
        sa.Column("before", sa.JSON(), nullable=True),
        sa.Column("after", sa.JSON(), nullable=True),
        sa.Column("state", sa.Text(), server_default=sa.text("'planned'"), nullable=False),
        sa.Column("observer", sa.BigInteger(), nullable=True),
        sa.Column("generation", sa.BigInteger(), nullable=True),
        sa.Column("paused", sa.Boolean(), server_default=sa.text("false"), nullable=False),
        sa.PrimaryKeyConstraint("rollout", "n"),
        schema="everwatch",
    )
    op.execute("INSERT INTO everwatch.fleet (id) VALUES (1)")
