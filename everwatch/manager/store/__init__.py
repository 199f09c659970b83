"""The manager's reads and writes."""
