"""Finds where a value that went through JSON differs from the one that was sent.

`==` will not do. It ignores which fields of a model were set, it is whatever a class defines, and
it denies that a time in the hour that repeats equals the same instant in another zone.
"""

from collections import defaultdict, deque
from collections.abc import Iterable, Mapping, Set
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from typing import Any, NamedTuple
from uuid import UUID

from conqueue.lib.sizes import quoted
from conqueue.lib.typed.classes import SCALARS, field_names, is_model, is_record

_LEAVES = SCALARS | {bytes, date, timedelta, Decimal, UUID}
_CHANGES = "it would arrive with another value"


class Difference(NamedTuple):
    reason: str
    place: str = ""  # such as ".lines[0].price"


def find_difference(sent: Any, back: Any) -> Difference | None:
    cls: type = type(sent)
    if sent is back or (cls in _LEAVES and sent == back):
        return None
    if is_record(cls):
        is_alike = cls is type(back) or _origin(cls) is _origin(type(back))
        return _in_record(sent, back) if is_alike else _retyped(sent, back)
    if isinstance(sent, Mapping) and isinstance(back, Mapping):
        return _in_mapping(sent, back)
    if isinstance(sent, list | tuple | deque) and isinstance(sent, type(back)):
        return _in_sequence(sent, back)
    if isinstance(sent, Set) and isinstance(back, Set):
        return _in_set(sent, back)
    if _comparable(sent) == _comparable(back):
        return None
    return Difference(_CHANGES) if cls is type(back) else _retyped(sent, back)


def _in_record(sent: Any, back: Any) -> Difference | None:
    mine, theirs = _state(sent), _state(back)
    for name in mine | theirs:
        if found := find_difference(mine.get(name), theirs.get(name)):
            return found._replace(place=f".{name}{found.place}")
    if is_model(type(sent)) and (names := sent.model_fields_set ^ back.model_fields_set):
        return Difference("whether it was set would be lost", f".{min(names)}")
    return None


def _state(record: Any) -> dict[str, Any]:
    names = field_names(type(record))
    if not is_model(type(record)):
        return {name: getattr(record, name, None) for name in names}
    stored = vars(record)  # reading a deprecated field would warn
    fields = {name: stored.get(name) for name in names}
    return fields | (record.model_extra or {}) | (record.__pydantic_private__ or {})


def _in_mapping(sent: Mapping[Any, Any], back: Mapping[Any, Any]) -> Difference | None:
    if (
        isinstance(sent, defaultdict)
        and isinstance(back, defaultdict)
        and sent.default_factory is not back.default_factory
    ):
        return Difference(
            "its default_factory is not the type that its annotation gives its values"
        )
    if sent.keys() == back.keys() and SCALARS.issuperset(map(type, sent)):
        keys: Iterable[tuple[Any, Any]] = zip(sent, sent, strict=True)
    else:
        keys = list(zip(sent, back, strict=False))
        for mine, theirs in keys:
            if find_difference(mine, theirs):
                return Difference(
                    f"its key {quoted(mine, 60)} would arrive as {quoted(theirs, 60)}. Keys that "
                    "are not text need an annotation, such as dict[int, str]"
                )
        if len(sent) != len(back):
            return Difference("it would arrive with other keys")
    for mine, theirs in keys:
        if found := find_difference(sent[mine], back[theirs]):
            return found._replace(place=f"[{quoted(mine, 60)}]{found.place}")
    return None


def _in_sequence(sent: Any, back: Any) -> Difference | None:
    if len(sent) != len(back):
        return Difference("it would arrive with another length")
    if _LEAVES.issuperset(map(type, sent)) and sent == back:
        return None  # long lists of numbers are common, and this runs in C
    for index, (mine, theirs) in enumerate(zip(sent, back, strict=True)):
        if found := find_difference(mine, theirs):
            return found._replace(place=f"[{index}]{found.place}")
    return None


def _in_set(sent: Set[Any], back: Set[Any]) -> Difference | None:
    left = {_comparable(member): member for member in back}
    for member in sent:
        key = _comparable(member)
        candidates = [key] if key in left else left
        twins = (one for one in candidates if not find_difference(member, left[one]))
        if (twin := next(twins, left)) is left:
            return Difference(f"a member of type {type(member).__name__} would change")
        del left[twin]
    return Difference("it would arrive with other members") if left else None


def _comparable(value: Any) -> Any:
    if isinstance(value, datetime):
        if (offset := value.utcoffset()) is None:
            return value, value.fold
        return datetime.combine(value, value.time(), timezone(offset))
    # A time in a named zone has no offset without a date, so it equals a naive one.
    return (value, value.tzinfo is None) if isinstance(value, time) else value


def _origin(cls: type) -> type:
    """`Page(...)` is as good as `Page[int](...)`."""
    return getattr(cls, "__pydantic_generic_metadata__", {}).get("origin") or cls


def _retyped(sent: object, back: object) -> Difference:
    return Difference(
        f"it is of type {type(sent).__name__}, and would arrive as {type(back).__name__}"
    )
