"""What observers, events and messages are, and the decisions about them. No I/O."""
