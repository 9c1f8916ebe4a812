"""Reads a time as a person types it in a command or a form."""

from datetime import datetime

WANTED = "a time with a zone, such as 2030-01-31T07:00Z"


def read_iso_time(text: str) -> datetime | None:
    """None unless it is ISO 8601, in either letter case. It may lack a zone."""
    try:
        return datetime.fromisoformat(text.strip().upper())
    except ValueError:
        return None
