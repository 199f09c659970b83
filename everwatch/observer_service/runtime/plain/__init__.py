"""Plain `def` observers. Each attempt is a forked process, whose `ctx` calls the real one."""
