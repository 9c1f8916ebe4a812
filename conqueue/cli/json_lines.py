"""Reads a file with a payload on each line."""

import json
from typing import Any

from conqueue import PayloadError
from conqueue.lib import codec


def read_lines(raw: bytes, max_bytes: int) -> dict[int, Any]:
    """Payloads by line number. Blank lines are skipped; a bad one is a PayloadError."""
    try:
        lines = raw.decode(json.detect_encoding(raw)).encode().splitlines()
    except UnicodeDecodeError as error:
        number = error.object[: error.start].count(b"\n") + 1
        raise PayloadError(f"Line {number} is not UTF-8; save the file as UTF-8.") from None
    return {
        number: read_payload(line, max_bytes, f"Line {number}")
        for number, line in enumerate(lines, 1)
        if line.strip()
    }


def read_payload(text: bytes, max_bytes: int, name: str) -> Any:
    try:
        value = codec.decode_foreign(text, max_bytes, name)
        codec.encode(value, max_bytes, name)  # exactly what the add will ask of it
    except PayloadError as error:
        start = text[:60].decode(errors="ignore") + ("…" if len(text) > 60 else "")
        raise PayloadError(f"{str(error).rstrip('.')}.\n    {start}") from None
    return value
