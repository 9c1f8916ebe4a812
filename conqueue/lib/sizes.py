"""How large a value is once it is written out, found without writing it.

A value can hold one list or string many times. Forty levels of `data = [data, data]` take 3 KB of
memory, and a terabyte as JSON or as a `repr`.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from contextlib import suppress
from enum import Enum
from functools import lru_cache
from itertools import chain
from pathlib import PurePath
from typing import Any

from conqueue.lib.typed.classes import field_names, is_model

_STRINGS = (str, bytes, bytearray, memoryview)
_MAX_DEPTH = 400
_MAX_QUOTED_BYTES = 10_000


def least_json_bytes(value: object, limit: int) -> int:
    """A lower bound on the size of the value's JSON. It stops counting once it is over `limit`.

    Raises RecursionError if the value contains itself.
    """
    # Each value is kept beside its size, so that no other can take its id.
    known: dict[int, tuple[int, object]] = {}

    def measure(value: object, room: int, depth: int) -> int:
        if isinstance(value, _STRINGS):
            return len(value) + 2
        if isinstance(value, int):
            return 1 + max(value.bit_length() - 1, 0) * 3 // 10
        if value is None or isinstance(value, float):
            return 3
        if id(value) in known:
            return known[id(value)][0]
        if depth > _MAX_DEPTH:
            raise RecursionError
        size = 1
        cls: type = type(value)
        for part in _parts_reader(cls)(value):
            size += measure(part, room - size, depth + 1) + 1
            if size > room:
                break
        known[id(value)] = size, value
        return size

    return measure(value, limit, 0)


def quoted(value: object, most_characters: int) -> str:
    """The start of the value's `repr` for an error's message, or only its type if it is large."""
    try:
        is_small = least_json_bytes(value, _MAX_QUOTED_BYTES) <= _MAX_QUOTED_BYTES
    except RecursionError:
        is_small = False
    if is_small or isinstance(value, str | bytes):
        with suppress(ValueError):  # Python refuses to write out a very long integer
            return repr(value)[:most_characters]
    return f"a large {type(value).__name__}"


@lru_cache(maxsize=256)
def _parts_reader(cls: Any) -> Callable[[Any], Iterable[object]]:
    """A function that gives what is written inside a value of this class. It uses up nothing."""
    if issubclass(cls, Mapping):
        return lambda value: chain.from_iterable(value.items())
    if issubclass(cls, Sequence | Set):
        return iter
    if issubclass(cls, Enum):
        return lambda value: [value.value]
    if issubclass(cls, PurePath):
        return lambda value: [str(value)]
    if is_model(cls):
        kept = [name for name, field in cls.model_fields.items() if not field.exclude]
        return lambda value: [*map(vars(value).get, kept), *(value.model_extra or {}).values()]
    names = field_names(cls)
    return lambda value: [getattr(value, name, None) for name in names]
