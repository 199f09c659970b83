"""The schema of release 0.2."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

SCHEMA = "everwatch"


def upgrade() -> None:
    _orders()


def _orders() -> None:
    for table in ("observers", "rollout_steps"):
        for name in ("ending", "ending_reason"):
            op.add_column(table, sa.Column(name, sa.Text()), schema=SCHEMA)
    for name in ("rerun", "inherits"):
        flag = sa.Column(name, sa.Boolean(), server_default=sa.text("false"), nullable=False)
        op.add_column("observers", flag, schema=SCHEMA)
    op.add_column("observers", sa.Column("follows", sa.BigInteger()), schema=SCHEMA)
    # Release 0.1 did not note which order a copy is ending for.
    op.execute("UPDATE everwatch.observers SET rerun = true WHERE ordered")
    for index, column, where in (
        ("observers_following", "follows", "follows IS NOT NULL"),
        ("observers_failing", "id", "(status = 'failed' OR attempt > 0) AND grave = 0"),
    ):
        op.create_index(
            index, "observers", [column], schema=SCHEMA, postgresql_where=sa.text(where)
        )
    op.create_index(
        "rollout_steps_observer", "rollout_steps", ["rollout", "observer"], schema=SCHEMA
    )
