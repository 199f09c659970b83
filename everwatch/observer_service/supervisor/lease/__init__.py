"""Whether the service may keep its observers."""
