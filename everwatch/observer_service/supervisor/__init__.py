"""The process that holds a service's connections. It runs no user code."""
