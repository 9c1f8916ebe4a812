"""HTTP's Retry-After header."""

import time

MAX_SECONDS = 86_400


def retry_after_seconds(header: str | None) -> float | None:
    """The wait that it asks for, as a number or a date, up to a day. None if it is neither."""
    from email.utils import mktime_tz, parsedate_tz

    text = (header or "").strip()
    if text.isascii() and text.isdigit():
        return min(float(text), MAX_SECONDS)
    try:
        date = parsedate_tz(text)
        return min(max(0, mktime_tz(date) - time.time()), MAX_SECONDS) if date else None
    except (ValueError, OverflowError):
        return None
