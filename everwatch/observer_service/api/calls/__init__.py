"""What stands behind `ctx`: the calls of a copy to its supervisor."""
