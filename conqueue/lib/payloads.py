"""Payloads that have a shape: calls of functions and jobs, and what other languages push."""

from typing import Any

import msgspec

from conqueue.lib import codec, layout
from conqueue.lib.exceptions import PayloadError


class Call(msgspec.Struct, gc=False):
    type: str
    args: list[Any] = []
    params: dict[str, Any] = {}
    name: str = ""


decode_call = msgspec.json.Decoder(Call).decode


def read_call(payload: dict[str, Any]) -> Call:
    # Many languages write an empty map as [] or null.
    given = {name: value for name, value in payload.items() if value not in (None, [], {})}
    try:
        return msgspec.convert(given, Call)
    except msgspec.ValidationError as error:
        raise PayloadError(f"The call cannot be read: {error}") from None


def read_raw(pushed: bytes, max_bytes: int) -> tuple[int, Any]:
    """The kind and payload of a raw push, or a PayloadError with the reason."""
    entry = codec.decode_foreign(pushed, max_bytes, "The pushed entry")
    if isinstance(entry, dict) and "data" in entry:
        return layout.DATA, entry["data"]
    if isinstance(entry, dict) and "type" in entry:
        read_call(entry)
        return layout.CALL, entry
    raise PayloadError(
        'The pushed entry must be a JSON object with "data" or "type", such as {"data": 1}.'
    )
