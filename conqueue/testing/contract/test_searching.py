"""Scans, previews, and changes to many tasks."""
