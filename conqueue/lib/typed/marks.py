"""Marks in a value's JSON, for what its type's own JSON leaves out.

- A Pydantic model lists the fields that were not set: `{"id": 7, "conqueue.unset": ["id"]}`. Their
  values stay, so that a default_factory does not run again. If the model's JSON is not an object
  of its fields, it goes under "conqueue.value".
- A naive datetime in the second pass through an hour that repeats ends in "[fold=1]".

JSON without marks means what it says, so other languages need not know of them.
"""

import re
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Set
from contextlib import suppress
from datetime import datetime
from functools import partial
from typing import Any

from conqueue.lib.typed.classes import SCALARS, field_names, is_model, is_root_model

_UNSET = "conqueue.unset"
_VALUE = "conqueue.value"
_FOLD = "[fold=1]"
_FOLDED = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?" + re.escape(_FOLD))
_ARRAYS: Any = (list, tuple, deque, Set)

# Given Pydantic's FieldInfo and the value of an unset field: whether to leave it out of the JSON.
LeaveOut = Callable[[Any, object], bool]


def add(value: Any, plain: Any, leave_out: LeaveOut) -> Any:
    """A copy of the value's JSON, with marks."""
    if type(value) in SCALARS:
        return plain
    if isinstance(value, datetime):
        is_folded = value.fold and value.tzinfo is None and isinstance(plain, str)
        return plain + _FOLD if is_folded else plain
    if is_root_model(type(value)):
        marked = add(value.root, plain, leave_out)
        return marked if value.model_fields_set else {_VALUE: marked, _UNSET: ["root"]}
    marked = plain
    if isinstance(plain, (dict, list, tuple)):
        marked = dict(plain) if isinstance(plain, dict) else list(plain)
        for place, part in _pairs(value, plain):
            marked[place] = add(part, plain[place], leave_out)
    if is_model(type(value)):
        return _list_unset(value, marked, leave_out)
    if isinstance(plain, dict) and isinstance(value, Mapping) and len(value) == len(plain):
        items = zip(value, marked.items(), strict=True)
        return {add(key, text, leave_out): item for key, (text, item) in items}
    return marked


def are_in(text: bytes) -> bool:
    """Whether this JSON, as our codec writes it, may have marks. `in` takes twice as long."""
    return text.find(b'"conqueue.unset":[') >= 0 or text.find(b'[fold=1]"') >= 0


def holds_datetime(plain: object) -> bool:
    """Whether `remove` has left one in it."""
    if isinstance(plain, dict):
        return holds_datetime([*plain, *plain.values()])
    return any(map(holds_datetime, plain)) if isinstance(plain, list) else type(plain) is datetime


def remove(marked: Any) -> Any:
    """A copy without marks. It holds folded datetimes as objects, since no text stands for one."""
    if isinstance(marked, list):
        return [remove(item) for item in marked]
    if isinstance(marked, dict):
        if _is_wrapped(marked):
            return remove(marked[_VALUE])
        return {remove(key): remove(item) for key, item in marked.items() if key != _UNSET}
    if isinstance(marked, str) and marked.endswith(_FOLD) and _FOLDED.fullmatch(marked):
        return datetime.fromisoformat(marked.removesuffix(_FOLD)).replace(fold=1)
    return marked


def apply(value: Any, marked: Any) -> None:
    """Tell the models in a value, which was just built from `remove(marked)`, what was not set."""
    if type(marked) in SCALARS:
        return
    if is_root_model(type(value)):
        if isinstance(marked, dict) and _is_wrapped(marked) and marked[_UNSET] == ["root"]:
            value.model_fields_set.clear()
            marked = marked[_VALUE]
        apply(value.root, marked)
        return
    if isinstance(marked, dict) and is_model(type(value)):
        value.model_fields_set.difference_update(marked.get(_UNSET, ()))
    if isinstance(value, (set, frozenset)):
        _apply_to_members(value, marked)
        return
    for place, part in _pairs(value, marked):
        apply(part, marked[place])


def _list_unset(model: Any, plain: Any, leave_out: LeaveOut) -> Any:
    fields, values = type(model).model_fields, vars(model)
    unset = [name for name in fields if name not in model.model_fields_set]
    if not isinstance(plain, dict):
        return {_VALUE: plain, _UNSET: unset} if unset else plain
    for name in list(unset):
        if name in plain and leave_out(fields[name], values.get(name)):
            del plain[name]
            unset.remove(name)
    return {**plain, _UNSET: unset} if unset else plain


def _apply_to_members(members: Set[Any], marked: Any) -> None:
    """A set has lost its order, so each item is built again to find its member."""
    own = {member: member for member in members}
    classes: set[Any] = set(map(type, members))
    for cls in filter(is_model, classes):
        for item in marked:
            with suppress(ValueError):  # it stands for a member of another class
                twin = cls.model_validate(remove(item), strict=False, by_name=True)
                apply(own.get(twin), item)


def _pairs(value: Any, plain: Any) -> Iterable[tuple[Any, Any]]:
    """Each part of the value, after its key or index in the value's JSON."""
    is_object = isinstance(plain, dict)
    if names := field_names(type(value)):
        is_pydantic = is_model(type(value))  # reading a deprecated field would warn
        read = vars(value).get if is_pydantic else partial(getattr, value)
        keys = getattr(type(value), "__struct_encode_fields__", names) if not is_pydantic else names
        if not is_object and hasattr(value, "__struct_config__"):  # array_like, after any tag
            first = int(value.__struct_config__.tag is not None)
            return list(zip(range(first, len(plain)), map(read, names), strict=False))
        both = zip(keys, names, strict=True)
        return [(key, read(name)) for key, name in both if is_object and key in plain]
    if isinstance(value, Mapping if is_object else _ARRAYS) and len(value) == len(plain):
        return zip(plain, value.values(), strict=True) if is_object else enumerate(value)
    return ()


def _is_wrapped(marked: dict[str, Any]) -> bool:
    return marked.keys() == {_VALUE, _UNSET}
