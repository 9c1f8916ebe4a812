"""The run's batch handlers, and the audit of their items' results."""
