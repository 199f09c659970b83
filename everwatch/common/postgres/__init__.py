"""Connections to Postgres, the schema, and the tables that both roles write."""
