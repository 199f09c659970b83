"""Alembic's entry point. `everwatch.common.postgres.schema` supplies the connection."""

from alembic import context

from everwatch.common.postgres.tables import SCHEMA, metadata

context.configure(
    connection=context.config.attributes["connection"],
    target_metadata=metadata,
    version_table_schema=SCHEMA,
)
context.run_migrations()
