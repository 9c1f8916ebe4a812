"""Carries annotated values that JSON has no type for: dataclasses, datetimes, enums and so on."""

from collections.abc import Callable
from functools import partial
from pathlib import PurePath
from typing import Any, get_origin

import msgspec
from msgspec import inspect as kinds

from conqueue.lib.codec import dump
from conqueue.lib.exceptions import PayloadError
from conqueue.lib.sizes import is_model

_JSON_SCALARS = (
    kinds.AnyType
    | kinds.NoneType
    | kinds.BoolType
    | kinds.IntType
    | kinds.FloatType
    | kinds.StrType
    | kinds.LiteralType
)


class Carrier:
    """None always passes, as it does for a parameter such as `since: datetime = None`."""

    def __init__(self, annotation: Any) -> None:
        self._annotation = annotation
        self._convert: Callable[[Any], Any] = partial(
            msgspec.convert, type=annotation, str_keys=True, dec_hook=_build_custom
        )

    def to_json(self, value: object, name: str) -> Any:
        """Raises PayloadError unless the value would come back as it is.

        It copies a shared part each time that it meets it, so call `codec.check_fits` first.
        """
        if value is None:
            return None
        try:
            plain = _flatten(value)
            back = self._convert(plain)
            # A value of another type, such as a list for a tuple, is converted on purpose.
            comparable = type(back) is type(value) and type(value).__eq__ is not object.__eq__
            # Text for bytes would be read as base64.
            converted = not comparable and not (isinstance(value, str) and isinstance(back, bytes))
            if back == value or (converted and dump(_flatten(back)) == dump(plain)):
                return plain
        except Exception as error:  # a class's own checks may raise anything
            raise self._misfit(name, error) from None
        raise self._misfit(name, "it would not come back equal")

    def from_json(self, plain: object, name: str) -> Any:
        try:
            return None if plain is None else self._convert(plain)
        except Exception as error:  # a class's own checks may raise anything
            raise self._misfit(name, error) from None

    def _misfit(self, name: str, cause: object) -> PayloadError:
        shown = self._annotation.__name__ if type(self._annotation) is type else self._annotation
        return PayloadError(
            f"{name} does not fit its annotation {shown}: {str(cause) or repr(cause)}"
        )


def carrier_for(annotation: Any) -> Carrier | None:
    """None if values travel as plain JSON, unconverted."""
    try:
        return None if _is_json(kinds.type_info(annotation), set()) else Carrier(annotation)
    except (TypeError, NameError):
        return None  # such as a union that JSON could not tell apart; only JSON values will pass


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


def _is_carried(cls: Any) -> bool:
    return isinstance(cls, type) and (issubclass(cls, PurePath) or is_model(cls))


def _flatten(value: object) -> Any:
    return msgspec.to_builtins(value, str_keys=True, enc_hook=_flatten_custom)


def _flatten_custom(value: Any) -> Any:
    if isinstance(value, PurePath):
        return str(value)
    if is_model(type(value)):
        return value.model_dump(mode="json", by_alias=False, round_trip=True)
    if isinstance(value, str):
        return str.__str__(value)
    raise TypeError(f"{type(value).__name__} cannot be stored as JSON")


def _build_custom(annotation: Any, plain: Any) -> Any:
    cls = get_origin(annotation) or annotation
    if isinstance(cls, type) and is_model(cls):
        # As JSON, since a strict model takes a date's text only from there.
        return annotation.model_validate_json(dump(plain), by_name=True)
    return cls(plain) if _is_carried(cls) else plain  # msgspec checks the type of what we return
