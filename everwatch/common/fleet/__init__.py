"""The duties that every manager and service shares."""
