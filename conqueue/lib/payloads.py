"""What another language pushes onto a queue."""

from typing import Any

from conqueue.lib import codec, layout
from conqueue.lib.exceptions import PayloadError


def read_raw(pushed: bytes, max_bytes: int) -> tuple[int, Any]:
    """The kind and payload of a raw push, or a PayloadError with the reason."""
    entry = codec.decode_foreign(pushed, max_bytes, "The pushed entry")
    if isinstance(entry, dict) and "data" in entry:
        return layout.DATA, entry["data"]
    raise PayloadError('The pushed entry must be a JSON object with "data", such as {"data": 1}.')
