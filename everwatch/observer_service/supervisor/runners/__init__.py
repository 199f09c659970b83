"""The runner processes, and who is to blame when one fails."""
