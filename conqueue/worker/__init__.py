"""The supervisor, its children, and how they run tasks."""
