"""The schema of release 0.2."""

import json
import re
from typing import Any

import msgspec
import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

SCHEMA = "everwatch"


# Changes when a replica is promoted or a backup restored. Null where the server will not say.
_LINEAGE = """
CREATE FUNCTION everwatch.lineage() RETURNS text STABLE LANGUAGE plpgsql AS $$
BEGIN
    RETURN concat_ws(
        ' ', (pg_control_system()).system_identifier,
        left(pg_walfile_name(pg_current_wal_lsn()), 8),
        CAST(to_regclass('everwatch.observers') AS oid)
    );
EXCEPTION WHEN OTHERS THEN
    RETURN NULL;
END $$
"""


def upgrade() -> None:
    op.execute(_LINEAGE)
    for column in (
        sa.Column("old_queues", sa.Boolean(), server_default="false", nullable=False),
        sa.Column("oldest_schema", sa.Text(), server_default="0002", nullable=False),
    ):
        op.add_column("fleet", column, schema="everwatch")
    op.execute(
        "UPDATE everwatch.fleet SET old_queues = keeper <> '' "
        "OR EXISTS (SELECT FROM everwatch.pools) OR EXISTS (SELECT FROM everwatch.bindings)"
    )
    op.drop_column("services", "on_broker", schema="everwatch")
    for name, kind in (
        ("witness", sa.Text()),
        ("locked_in", sa.BigInteger()),
        ("proved_at", sa.DateTime(timezone=True)),
    ):
        op.add_column("services", sa.Column(name, kind), schema="everwatch")
    drawn = sa.text("left(gen_random_uuid()::text, 8)")
    op.create_table(
        "installation",
        sa.Column("id", sa.Integer(), autoincrement=False, primary_key=True),
        sa.Column("identity", sa.Text(), server_default=drawn, nullable=False),
        sa.Column("prefix", sa.Text(), nullable=False),
        sa.Column("virtual_host", sa.Text(), nullable=False),
        sa.Column("term", sa.Double(), nullable=False),
        sa.Column("addresses", sa.ARRAY(sa.Text()), server_default="{}", nullable=False),
        sa.Column("mark", sa.Text(), server_default=drawn, nullable=False),
        _required("generation", sa.BigInteger(), "0"),
        sa.Column("lineage", sa.Text(), server_default=sa.text("everwatch.lineage()")),
        schema="everwatch",
    )
    _orders()
    _events()
    _groups()
    _versions()
    _list_secrets()
    _secrets()
    _streams()
    _health()
    op.add_column("services", _required("spare_runners", sa.Integer(), "0"), schema=SCHEMA)


def _orders() -> None:
    for table in ("observers", "rollout_steps"):
        for name in ("ending", "ending_reason"):
            op.add_column(table, sa.Column(name, sa.Text()), schema=SCHEMA)
    for name in ("rerun", "stalled", "inherits"):
        op.add_column("observers", _required(name, sa.Boolean(), "false"), schema=SCHEMA)
    op.add_column("observers", sa.Column("follows", sa.BigInteger()), schema=SCHEMA)
    # Release 0.1 did not note which order a copy is ending for.
    op.execute("UPDATE everwatch.observers SET rerun = true WHERE ordered")
    stalled = "attempt > 0 AND left(error, 80) LIKE '%.Stalled: %'"
    op.execute(f"UPDATE everwatch.observers SET stalled = true WHERE {stalled}")
    for index, column, where in (
        ("observers_following", "follows", "follows IS NOT NULL"),
        ("observers_retried", "id", "(status = 'failed' OR attempt > 0) AND grave = 0"),
    ):
        op.create_index(
            index, "observers", [column], schema=SCHEMA, postgresql_where=sa.text(where)
        )
    op.create_index(
        "rollout_steps_observer", "rollout_steps", ["rollout", "observer"], schema=SCHEMA
    )


def _list_secrets() -> None:
    """Observers and the steps of rollouts come to list the secrets that they use."""
    connection = op.get_bind()
    for table, column, key, rewrite in (
        ("observers", "spec", "id", _listing),
        ("rollout_steps", "before", "rollout, n", _listing_in_step),
        ("rollout_steps", "after", "rollout, n", _listing_in_step),
    ):
        find = f"SELECT {column}::text AS old, {key} FROM {SCHEMA}.{table}"
        found = connection.execute(
            sa.text(f"{find} WHERE strpos({column}::text, :text) > 0"), {"text": "${secret:"}
        )
        if rows := [{**row, "new": rewrite(row["old"])} for row in found.mappings()]:
            change = f"UPDATE {SCHEMA}.{table} SET {column} = CAST(CAST(:new AS text) AS json)"
            where = f"({key}) = (:{key.replace(', ', ', :')})"
            connection.execute(sa.text(f"{change} WHERE {where}"), rows)


def _listing_in_step(entry: str) -> str:
    fields = json.loads(entry)
    return json.dumps(fields | {"spec": _listing(fields["spec"])}, ensure_ascii=False)


def _listing(spec: str) -> str:
    """Text by text, so that numbers keep their digits."""
    names: set[str] = set()

    def rewrite(match: re.Match[str]) -> str:
        if match[1] is not None:
            return match[0]  # References in keys are not resolved.
        names.update(re.findall(r"\$\{secret:([\w-]+)\}", match[0]))
        # A dollar before a reference would now escape it.
        return re.sub(r"(?<!\$)(\$+)(?=\$\{secret:)", r"\1\1", match[0])

    fields = msgspec.json.decode(spec, type=dict[str, msgspec.Raw])
    params = bytes(fields["params"]).decode()
    fields["params"] = msgspec.Raw(re.sub(r'"(?:[^"\\]++|\\.)*+"(\s*:)?', rewrite, params))
    return msgspec.json.encode(fields | {"secrets": sorted(names)}).decode() if names else spec


def _secrets() -> None:
    op.create_table(
        "secrets",
        sa.Column("name", sa.Text(collation="C"), primary_key=True),
        _required("key_id", sa.Text()),
        _required("ciphertext", sa.LargeBinary()),
        _required("changed_at", sa.DateTime(timezone=True), "now()"),
        schema=SCHEMA,
    )
    op.add_column("kinds", _required("secret_schemas", sa.ARRAY(sa.Text()), "'{}'"), schema=SCHEMA)
    op.add_column("services", _required("key_ids", sa.ARRAY(sa.Text()), "'{}'"), schema=SCHEMA)
    op.execute(
        "CREATE INDEX observers_secrets ON everwatch.observers"
        " USING gin (((spec -> 'secrets')::jsonb))"
        """ WHERE grave = 0 AND strpos(spec::text, '"secrets"') > 0"""
    )


def _groups() -> None:
    number, flag = sa.BigInteger(), sa.Boolean()
    for column in (
        *(sa.Column(name, sa.Integer()) for name in ("per_observer", "number", "max_per_service")),
        *(sa.Column(name, number) for name in ("head", "twin")),
        *(_required(name, number, "0") for name in ("dealt", "heard")),
        *(_required(name, flag, "false") for name in ("standby", "crowded", "owed")),
        _required("size", sa.Integer(), "0"),
        sa.Column("turn_at", sa.DateTime(timezone=True)),
    ):
        op.add_column("observers", column, schema=SCHEMA)
    for index, columns, where in (
        ("observers_members", ["head", "number"], "head IS NOT NULL"),
        ("observers_room", ["head", "size"], "size > 0"),
        ("observers_redealt", ["owner"], "dealt <> heard"),
        ("observers_unsettled", ["pool"], "crowded OR turn_at IS NOT NULL"),
    ):
        op.create_index(index, "observers", columns, schema=SCHEMA, postgresql_where=sa.text(where))
    op.create_table(
        "items",
        sa.Column("head", number, primary_key=True, autoincrement=False),
        sa.Column("item", sa.Text(collation="C"), primary_key=True),
        _required("observer", number),
        schema=SCHEMA,
    )
    op.create_index("items_observer", "items", ["observer"], schema=SCHEMA)


def _required(name: str, kind: Any, default: str | None = None) -> sa.Column[Any]:
    return sa.Column(
        name, kind, nullable=False, server_default=sa.text(default) if default else None
    )


def _health() -> None:
    for table in ("observers", "history"):
        op.add_column(table, _required("failing", sa.Boolean(), "false"), schema=SCHEMA)
        op.execute(
            f"UPDATE everwatch.{table} SET failing = true WHERE status IN ('retrying', 'failed')"
        )
    key, failing = ["name", "grave"], sa.text("failing")
    op.create_index("observers_failing", "observers", key, schema=SCHEMA, postgresql_where=failing)
    op.add_column("observers", sa.Column("error_at", sa.DateTime(timezone=True)), schema=SCHEMA)
    op.add_column("rollouts", _required("at_fault", sa.JSON(), "'[]'"), schema=SCHEMA)


def _streams() -> None:
    op.add_column("beats", sa.Column("sent", sa.DateTime(timezone=True)), schema=SCHEMA)
    op.add_column("outbox", sa.Column("ids", sa.Text()), schema=SCHEMA)
    op.add_column("outbox", _required("more", sa.Integer(), "0"), schema=SCHEMA)
    several = sa.text("more > 0")
    op.create_index("outbox_batches", "outbox", ["more"], schema=SCHEMA, postgresql_where=several)
    # A row stays for milliseconds, so compressing it would only cost time.
    for name in ("body", "ids"):
        op.execute(f"ALTER TABLE everwatch.outbox ALTER {name} SET STORAGE EXTERNAL")
    op.add_column("inbox", _required("scope", sa.Text(collation="C"), "''"), schema=SCHEMA)
    op.drop_index("inbox_event", "inbox", schema=SCHEMA)
    key = ["observer", "event_id", "scope"]
    op.create_index("inbox_event", "inbox", key, unique=True, schema=SCHEMA)


def _events() -> None:
    time, number = sa.DateTime(timezone=True), sa.BigInteger()
    op.add_column("fleet", _required("measure_at", time, "now()"), schema=SCHEMA)
    op.add_column("inbox", sa.Column("shared", number), schema=SCHEMA)
    in_use = sa.text("shared IS NOT NULL AND state <> 'done'")
    op.create_index("inbox_shared", "inbox", ["shared"], schema=SCHEMA, postgresql_where=in_use)
    for table, columns in {
        "oversized": [
            *(_required(name, sa.Text(collation="C")) for name in ("event_id", "topic", "source")),
            _required("body", sa.LargeBinary()),
            _required("time", sa.Double()),
            _required("at", time, "now()"),
        ],
        "bodies": [_required("body", sa.LargeBinary())],
        "misses": [_required("observer", number), _required("count", number)],
    }.items():
        id = sa.Column("id", number, sa.Identity(), primary_key=True)
        op.create_table(table, id, *columns, schema=SCHEMA)
    op.create_table(
        "refusals",
        sa.Column("reason", sa.Text(), primary_key=True),
        _required("count", number),
        schema=SCHEMA,
    )
    op.create_table(
        "backlogs",
        sa.Column("observer", number, primary_key=True, autoincrement=False),
        _required("fill", sa.Double()),
        _required("missed", number, "0"),
        sa.Column("warned_at", time),
        schema=SCHEMA,
    )


def _versions() -> None:
    op.add_column("services", _required("offers", sa.JSON(), "'[]'"), schema=SCHEMA)
    op.add_column("services", _required("code", sa.Text(), "''"), schema=SCHEMA)
    for name in ("state_version", "run_version"):
        op.add_column("observers", _required(name, sa.Integer(), "1"), schema=SCHEMA)
    optional: dict[str, Any] = {"back_to": sa.Integer(), "checked": sa.Text()}
    optional |= {"refused_by": sa.ARRAY(sa.BigInteger()), "refused_in": sa.BigInteger()}
    for name, kind in optional.items():
        op.add_column("observers", sa.Column(name, kind), schema=SCHEMA)
    op.create_table(
        "questions",
        sa.Column("id", sa.BigInteger(), sa.Identity(), primary_key=True),
        _required("service", sa.BigInteger()),
        _required("kind", sa.Text()),
        _required("params", sa.ARRAY(sa.LargeBinary())),
        sa.Column("answer", sa.LargeBinary()),
        _required("at", sa.DateTime(timezone=True), "now()"),
        prefixes=["UNLOGGED"],
        schema=SCHEMA,
    )
