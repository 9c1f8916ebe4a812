"""The set-up with a SQLite file, and the faults that only a file can have."""
