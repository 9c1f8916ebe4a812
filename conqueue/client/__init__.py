"""Adding tasks, and the handles by which they are followed."""
