"""Turns a value into JSON's types, and builds it again from its annotation.

msgspec does both, and leaves each model to Pydantic. Pydantic takes the whole of an annotation
that is beyond msgspec, such as a union of models.
"""

import typing
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from datetime import date, datetime
from decimal import Decimal
from functools import partial
from pathlib import PurePath
from types import GenericAlias, UnionType
from typing import Any, NamedTuple, get_args, get_origin
from uuid import UUID

import msgspec
from msgspec import inspect as kinds

from conqueue.lib import codec
from conqueue.lib.typed import marks
from conqueue.lib.typed.classes import SCALARS, is_model, is_record, parts_of

_MAPPINGS = (Counter, OrderedDict, defaultdict)
_SIMPLE = (*SCALARS, list, typing.Union, UnionType, date, datetime, Decimal, UUID)
_JSON_SCALARS = (
    kinds.AnyType
    | kinds.NoneType
    | kinds.BoolType
    | kinds.IntType
    | kinds.FloatType
    | kinds.StrType
    | kinds.LiteralType
)


class Converter(NamedTuple):
    flatten: Callable[[Any], Any]
    build: Callable[[Any], Any]
    has_models: bool


def converter_for(annotation: Any) -> Converter | None:
    """None if its values are plain JSON. Raises TypeError or NameError if it cannot be used."""
    parts = list(_parts(annotation, []))
    has_models = any(map(_is_model_class, parts))
    validated = [one for one in parts if hasattr(one, "__pydantic_validator__")]
    try:
        kind = kinds.type_info(annotation)
    except TypeError:
        if not validated or any(map(_is_ambiguous, parts)):
            raise
        return _by_pydantic(annotation)
    if _is_json(kind, set()):
        return None
    build: Callable[[Any], Any]
    build = partial(msgspec.convert, type=annotation, str_keys=True, dec_hook=_build_custom)
    if all(map(_needs_no_options, parts)):  # reading them takes msgspec as long as a small record
        build = lambda plain: msgspec.convert(plain, annotation)  # noqa: E731
    if not all(map(is_model, validated)):  # there is a Pydantic dataclass
        if any(map(_only_pydantic_knows, parts)):
            return _by_pydantic(annotation)
        build = partial(_with_pydantic_defaults, build, annotation)
    return Converter(flatten, build, has_models)


def flatten(value: object) -> Any:
    return msgspec.to_builtins(value, str_keys=True, enc_hook=_flatten_custom)


def _by_pydantic(annotation: Any) -> Converter:
    from pydantic import PydanticUserError, TypeAdapter

    try:
        adapter = TypeAdapter(annotation)
    except PydanticUserError as error:
        raise TypeError(error.message) from None
    dump = partial(
        adapter.dump_python, mode="json", by_alias=False, round_trip=True, warnings=False
    )
    return Converter(dump, partial(_validate, adapter.validate_json, adapter.validate_python), True)


def _with_pydantic_defaults(build: Callable[[Any], Any], annotation: Any, plain: Any) -> Any:
    """For a field that the JSON lacks, msgspec takes `Field(default=1)` itself as the default.

    Complete JSON stays with msgspec, which wrote it: Pydantic reads bytes in another way.
    """
    from pydantic.fields import FieldInfo

    def holds_field(value: object) -> bool:
        return isinstance(value, FieldInfo) or any(holds_field(one) for _, one in parts_of(value))

    value = build(plain)
    return _by_pydantic(annotation).build(plain) if holds_field(value) else value


def _flatten_custom(value: Any) -> Any:
    if isinstance(value, PurePath):
        return str(value)
    if is_model(type(value)):
        # Pydantic warns of a value that does not fit its field. Building it again will tell.
        return value.model_dump(mode="json", by_alias=False, round_trip=True, warnings=False)
    if isinstance(value, str):
        return str.__str__(value)
    raise TypeError(f"{type(value).__name__} cannot be stored as JSON")


def _build_custom(annotation: Any, plain: Any) -> Any:
    cls = get_origin(annotation) or annotation
    if _is_model_class(cls):
        return _validate(annotation.model_validate_json, annotation.model_validate, plain)
    if cls in _MAPPINGS:
        return _build_mapping(cls, get_args(annotation), plain)
    return cls(plain) if _is_carried(cls) else plain  # msgspec checks the type of what we return


def _build_mapping(cls: Any, parts: tuple[Any, ...], plain: Any) -> Any:
    key, value = (*parts, Any, Any)[:2]
    annotation = GenericAlias(dict, (key, value))
    items = msgspec.convert(plain, annotation, str_keys=True, dec_hook=_build_custom)
    if cls is not defaultdict:
        return cls(items)
    return defaultdict(None if value is Any else get_origin(value) or value, items)


def _validate(from_json: Callable[..., Any], from_python: Callable[..., Any], plain: Any) -> Any:
    if marks.holds_datetime(plain):
        return from_python(plain, strict=False, by_name=True)
    # As JSON, since a strict model takes a date's text only from there.
    return from_json(codec.dump(plain), by_name=True)


def _is_json(kind: kinds.Type, seen: set[int]) -> bool:
    if isinstance(kind, _JSON_SCALARS) or id(kind) in seen:
        return True
    seen.add(id(kind))
    parts: list[kinds.Type]
    match kind:
        case kinds.ListType():
            parts = [kind.item_type]
        case kinds.DictType() if isinstance(kind.key_type, kinds.StrType | kinds.AnyType):
            parts = [kind.value_type]
        case kinds.UnionType():
            parts = list(kind.types)
        case kinds.TypedDictType():
            parts = [field.type for field in kind.fields]
        case kinds.Metadata():
            parts = [kind.type]
        case kinds.CustomType():
            return not _is_carried(kind.cls)
        case _:
            return False
    return all(_is_json(part, seen) for part in parts)


def _parts(annotation: Any, seen: list[Any]) -> Iterator[Any]:
    """The annotation, and those within it and within the fields of its classes."""
    if any(annotation is one for one in seen):
        return
    seen.append(annotation)
    yield annotation
    inner = list(get_args(annotation))
    if type(annotation).__name__ == "TypeAliasType":
        inner.append(annotation.__value__)
    elif _has_fields(cls := get_origin(annotation) or annotation):
        with suppress(NameError, TypeError):  # msgspec reports it, if it is in a field
            inner += typing.get_type_hints(cls).values()
    for one in inner:
        yield from _parts(one, seen)


def _has_fields(cls: Any) -> bool:
    """A record, a NamedTuple or a TypedDict. A model's fields are Pydantic's affair."""
    if not isinstance(cls, type) or is_model(cls):
        return False
    return is_record(cls) or issubclass(cls, tuple | dict)


def _is_ambiguous(annotation: Any) -> bool:
    """Whether it is a union in which an object may stand for itself, or for a model."""
    if get_origin(annotation) not in (typing.Union, UnionType):
        return False
    members = (get_origin(one) or one for one in get_args(annotation))
    return any(
        one is Any or (isinstance(one, type) and issubclass(one, Mapping)) for one in members
    )


def _only_pydantic_knows(cls: Any) -> bool:
    """Such as HttpUrl."""
    return (
        isinstance(cls, type) and hasattr(cls, "__get_pydantic_core_schema__") and not is_model(cls)
    )


def _needs_no_options(annotation: Any) -> bool:
    if isinstance(annotation, type) and is_record(annotation):
        return not is_model(annotation) and not getattr(annotation, "__parameters__", None)
    return (get_origin(annotation) or annotation) in _SIMPLE


def _is_model_class(cls: Any) -> bool:
    return isinstance(cls, type) and is_model(cls)


def _is_carried(cls: Any) -> bool:
    return isinstance(cls, type) and (
        issubclass(cls, PurePath) or is_model(cls) or cls in _MAPPINGS
    )
