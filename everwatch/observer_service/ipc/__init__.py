"""All that a supervisor and its runners share."""
