"""The run's durable tasks and groups: their handlers, notes, producer and audit."""
