"""Connections to RabbitMQ, our queues, and all that we publish."""
