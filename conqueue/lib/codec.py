"""JSON that comes out equal to what went in."""

import codecs
import math
from collections.abc import Callable, Iterable
from typing import Any

import msgspec

from conqueue.lib.exceptions import PayloadError

MAX_DEPTH = 200
_EXACT = frozenset({str, bool, type(None)})


def _as_base_type(value: object) -> object:
    if isinstance(value, str):
        return str.__str__(value)
    for base in (int, float):
        if isinstance(value, base):
            return base(value)
    raise TypeError(f"{type(value).__name__} is not JSON")


dump: Callable[[Any], bytes] = msgspec.json.Encoder(enc_hook=_as_base_type).encode
decode: Callable[[bytes | str], Any] = msgspec.json.Decoder().decode


def encode(value: object, max_bytes: int, name: str = "data") -> bytes:
    """One line of JSON, or a PayloadError that names the place, starting from `name`."""
    try:
        encoded = dump(value)
        # msgspec converts NaN, integer keys and dates silently. A round trip in C shows that
        # nothing changed, and is far quicker than a walk in Python.
        exact = type(value) in _EXACT or (_is_shallow(encoded) and decode(encoded) == value)
    except (TypeError, ValueError, RecursionError, msgspec.MsgspecError) as error:
        _check(value, [name])
        raise PayloadError(f"{name} cannot be stored as JSON: {error}") from None
    check_size(encoded, max_bytes, name)
    if not exact:
        _check(value, [name])
    return encoded


def encode_each(items: Iterable[object], max_bytes: int) -> list[bytes]:
    encoded: list[bytes] = []
    for item in items:
        try:
            encoded.append(encode(item, max_bytes))
        except PayloadError as error:
            raise PayloadError(f"Item {len(encoded)}: {error} Nothing was added.") from None
    return encoded


def decode_foreign(text: bytes, max_bytes: int, name: str) -> Any:
    """Read JSON that something else wrote, under the same limits as our own."""
    check_size(text, max_bytes, name)
    try:
        value = decode(text.removeprefix(codecs.BOM_UTF8))
    except RecursionError:
        raise _too_deep(name) from None
    except (ValueError, msgspec.MsgspecError) as error:
        raise PayloadError(f"{name} is not valid JSON: {error}") from None
    if not _is_shallow(text):
        _check(value, [name], MAX_DEPTH + 1)  # one more, for the object around the payload
    return value


def check_size(encoded: bytes, max_bytes: int, name: str) -> None:
    if len(encoded) > max_bytes:
        raise PayloadError(
            f"{name} is {len(encoded):,} bytes, over MAX_PAYLOAD_BYTES ({max_bytes:,}). "
            "Store it elsewhere and pass a reference, or raise the setting."
        )


def _is_shallow(encoded: bytes) -> bool:
    return len(encoded) <= MAX_DEPTH or encoded.count(b"[") + encoded.count(b"{") <= MAX_DEPTH


def _check(value: object, path: list[Any], max_depth: int = MAX_DEPTH) -> None:
    if isinstance(value, dict | list | tuple):
        if len(path) > max_depth:
            raise _too_deep(path[0])
        is_object = isinstance(value, dict)
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            if is_object and not (isinstance(key, str) and _is_unicode(key)):
                raise PayloadError(f"{_place(path)} has the key {key!r}; JSON keys are text.")
            path.append(key)
            _check(item, path, max_depth)
            path.pop()
    elif problem := _problem(value):
        raise PayloadError(f"{_place(path)} is {problem}, which JSON cannot carry; convert it.")


def _problem(value: object) -> str | None:
    if isinstance(value, str):
        return None if _is_unicode(value) else "a string with a lone surrogate"
    if isinstance(value, float):
        return None if math.isfinite(value) else "NaN" if math.isnan(value) else "infinite"
    if isinstance(value, int):
        # Python refuses to read longer ones, to bound the time that it takes.
        return "an integer of over 4,200 digits" if value.bit_length() > 14_000 else None
    return None if value is None else f"of type {type(value).__name__}"


def _is_unicode(text: str) -> bool:
    return text.isascii() or text.encode(errors="replace").decode() == text


def _place(path: list[Any]) -> str:
    return str(path[0]) + "".join(f"[{step!r:.60}]" for step in path[1:])


def _too_deep(name: str) -> PayloadError:
    return PayloadError(f"{name} is nested over {MAX_DEPTH} deep, or contains itself.")
