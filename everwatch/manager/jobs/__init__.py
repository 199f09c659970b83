"""What a manager does in the background."""
