"""Keeps cached plans fit for tables that grow quickly.

For a table that was last analysed with a few rows, Postgres rightly plans to read all of it for
each element of a batch. It keeps that plan until the next ANALYZE, up to a minute after the table
has grown a thousandfold. Analysing one column is quick, and makes every connection plan again.
"""

from everwatch.common.postgres.database import Connection

# The tables that batches are joined to, each with a column.
_JOINED = {"observers": "id", "rollout_steps": "n"} | dict.fromkeys(
    ("history", "state", "inbox", "subscriptions", "beats", "logs"), "observer"
)
# One that was never analysed, or was large already, has the right plans.
_OUTGROWN = """
SELECT relname FROM pg_class
WHERE relname = ANY($1::name[]) AND relnamespace = 'everwatch'::regnamespace
  AND reltuples BETWEEN 0 AND 2000 AND pg_relation_size(oid) > 8192 * (2 * relpages::bigint + 2)
"""


async def replan(connection: Connection) -> None:
    """Analyse the small tables that have doubled since they last were."""
    if outgrown := await connection.fetch(_OUTGROWN, list(_JOINED)):
        tables = ", ".join(f"everwatch.{name} ({_JOINED[name]})" for (name,) in outgrown)
        await connection.execute(f"ANALYZE (SKIP_LOCKED) {tables}")
