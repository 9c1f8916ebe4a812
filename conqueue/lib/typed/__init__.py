"""Checks calls against annotations, and carries annotated values through JSON."""
