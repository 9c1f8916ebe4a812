"""The ways to run many tasks at once in a child. Each is a small adapter."""
