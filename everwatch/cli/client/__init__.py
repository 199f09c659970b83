"""The manager's API, for Python and for the commands."""
