"""Thin adapters for other frameworks. They use the public API and the hooks."""
