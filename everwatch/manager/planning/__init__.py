"""What a manifest would change. No I/O."""
