"""The state that a manager keeps between calls."""
