"""Tells the classes that hold named fields, without importing Pydantic or attrs."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence
from enum import Enum
from functools import lru_cache
from typing import Any, TypeVar

T = TypeVar("T")

SCALARS = frozenset({str, int, float, bool, type(None)})  # what JSON holds as it is


def _by_class(function: Callable[[Any], T]) -> Callable[[Any], T]:
    """These are asked about every part of a value."""
    return lru_cache(maxsize=1024)(function)


@_by_class
def is_model(cls: Any) -> bool:
    """Whether it is Pydantic's."""
    return hasattr(cls, "model_validate_json") and hasattr(cls, "model_dump")


@_by_class
def is_root_model(cls: Any) -> bool:
    return bool(getattr(cls, "__pydantic_root_model__", False))


@_by_class
def is_record(cls: Any) -> bool:
    """Whether it is a model, a dataclass, an attrs class or a Struct."""
    signs = ("__dataclass_fields__", "__attrs_attrs__", "__struct_fields__")
    return not issubclass(cls, Enum) and (is_model(cls) or any(hasattr(cls, one) for one in signs))


@_by_class
def field_names(cls: Any) -> Sequence[str]:
    """Empty unless it is a record."""
    if is_model(cls):
        return tuple(cls.model_fields)
    if dataclasses.is_dataclass(cls):
        return tuple(field.name for field in dataclasses.fields(cls))
    of_attrs = tuple(field.name for field in getattr(cls, "__attrs_attrs__", ()))
    return getattr(cls, "__struct_fields__", of_attrs)


def parts_of(value: object) -> Iterable[tuple[object, object]]:
    """What a mapping, a list, a tuple or a record holds, by key, index or name."""
    if isinstance(value, Mapping):
        return value.items()
    if isinstance(value, list | tuple):
        return enumerate(value)
    return ((name, getattr(value, name, None)) for name in field_names(type(value)))
