"""Plumbing that knows nothing of observers."""
