"""Which observers the service has: from start message to release."""
