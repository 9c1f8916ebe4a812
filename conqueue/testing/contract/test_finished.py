"""Tasks that have succeeded, been cancelled or expired, and counts by function."""
