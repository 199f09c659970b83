"""What an observer's author imports."""
