"""What observers ask of their supervisor."""
