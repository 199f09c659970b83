"""How the two copies of an entry with `standby` publish each event once."""
