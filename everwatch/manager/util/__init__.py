"""What every layer of the manager may use."""
