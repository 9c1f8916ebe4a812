"""Carries annotated values that JSON has no type for: dataclasses, datetimes, enums and so on.

A value is flattened (converters.py) and marked (marks.py), and then built again as a worker would
build it. It passes only if the two do not differ (difference.py).
"""

from collections.abc import Callable
from enum import Enum
from typing import Any, Literal, get_origin

from conqueue.lib import codec
from conqueue.lib.exceptions import PayloadError
from conqueue.lib.sizes import quoted
from conqueue.lib.typed import marks
from conqueue.lib.typed.classes import is_record, parts_of
from conqueue.lib.typed.converters import Converter, flatten
from conqueue.lib.typed.difference import find_difference

_CONTAINERS = (list, tuple, set, frozenset)
_NO_LIMIT = 2**40  # callers check the size of the whole


def _unset_nones(field: Any, value: object) -> bool:
    return value is None and field.default is None


def _nothing(field: Any, value: object) -> bool:
    return False


def _unset_defaults(field: Any, value: Any) -> bool:
    is_tag = get_origin(field.annotation) is Literal
    return not is_tag and not find_difference(value, field.default)


# What to leave out of a model's JSON, best first. Other defaults stay, since a worker's may differ
# and other languages do not know them. A union may need even the Nones to tell its members apart.
# But a model does not validate its defaults, so it may refuse or change one that is written out.
_WAYS_TO_MARK = (_unset_nones, _nothing, _unset_defaults)


class Conversion:
    """None always passes, as it does for a parameter such as `since: datetime = None`.

    Errors call the value `title`, as in "The argument order", and its parts "order.total".
    """

    def __init__(self, annotation: Any, converter: Converter) -> None:
        self._annotation = annotation
        self._converter = converter
        self._ways = _WAYS_TO_MARK if converter.has_models else (None, *_WAYS_TO_MARK)

    def to_json(self, value: object, title: str, *, exactly: bool = False) -> Any:
        """Raises PayloadError unless the value would come back as it is.

        A value of another type, such as a list for a tuple, is converted, unless `exactly`.
        It copies a shared part each time that it meets it, so call `codec.check_fits` first.
        """
        if value is None:
            return None
        name = title.rpartition(" ")[2]
        try:
            plain = self._converter.flatten(value)
        except Exception as error:  # a class's own serializers may raise anything
            place = _deepest(value, _cannot_flatten)
            raise self._misfit(title, f"{name}{place}: {error}" if place else error) from None
        problems: list[object] = []
        for way in self._ways:
            try:
                marked = marks.add(value, plain, way) if way else plain
                self._check(value, marked, name, exactly)
                return marked
            except Exception as error:  # and so may its own checks
                problems.append(error)
        raise self._misfit(title, problems[0]) from None

    def from_json(self, plain: object, title: str, may_have_marks: bool = True) -> Any:
        try:
            return self._build(plain, may_have_marks and marks.are_in(codec.dump(plain)))
        except Exception as error:  # a class's own checks may raise anything
            raise self._misfit(title, error) from None

    def _check(self, value: object, marked: object, name: str, exactly: bool) -> None:
        text = codec.encode(marked, _NO_LIMIT, name)
        back = self._build(codec.decode(text), marks.are_in(text))
        if found := find_difference(value, back):
            may_convert = not exactly and _may_become(value, back)
            if not (may_convert and self._is_written_as(back, text)):
                raise PayloadError(
                    f"{name}{found.place} would not come back equal: {found.reason}."
                )

    def _build(self, plain: object, has_marks: bool) -> Any:
        if not has_marks:
            return None if plain is None else self._converter.build(plain)
        value = self._converter.build(marks.remove(plain))
        marks.apply(value, plain)
        return value

    def _is_written_as(self, value: object, text: bytes) -> bool:
        plain = self._converter.flatten(value)
        written = (marks.add(value, plain, way) for way in _WAYS_TO_MARK)
        return any(codec.dump(one) == text for one in written)

    def _misfit(self, title: str, cause: object) -> PayloadError:
        shown = _shown(self._annotation)
        return PayloadError(
            f"{title} does not fit its annotation {shown}: {str(cause) or repr(cause)}"
        )


class Unusable:
    """Stands in for the conversion of an unusable annotation. Plain JSON still passes."""

    def __init__(self, annotation: Any, error: Exception) -> None:
        self._annotation = getattr(annotation, "__forward_arg__", annotation)
        self._cause = str(error).rstrip(".")
        self._is_undefined = not isinstance(error, TypeError)

    def to_json(self, value: object, title: str, *, exactly: bool = False) -> Any:
        name = title.rpartition(" ")[2]
        try:
            codec.encode(value, _NO_LIMIT, name)
        except PayloadError as error:
            raise self._refusal(title, str(error)) from None
        if _has_lookalike(value):
            place = _deepest(value, _has_lookalike)
            raise self._refusal(title, f"{name}{place} would lose its class.")
        return value

    def from_json(self, plain: object, title: str, may_have_marks: bool = True) -> Any:
        return plain

    def _refusal(self, title: str, problem: str) -> PayloadError:
        fix = "Give it one type that JSON can tell from the others."
        if self._is_undefined:
            fix = "Import or define that name at the top level, outside `if TYPE_CHECKING:`."
        return PayloadError(
            f"{title} cannot be carried, because its annotation {_shown(self._annotation)} cannot "
            f"be used: {self._cause}. {fix} Until then only plain JSON passes, and {problem}"
        )


def _may_become(value: object, back: object) -> bool:
    """Whether the value is another way to write `back`, and has no class of its own to lose."""
    if isinstance(value, type(back)) or is_record(type(value)):
        return False
    if isinstance(value, _CONTAINERS) and isinstance(back, _CONTAINERS):
        if isinstance(back, set | frozenset):
            return not any(map(is_record, map(type, value))) or not find_difference({*value}, back)
        return all(map(_is_or_may_become, value, back))
    if isinstance(value, dict) and is_record(type(back)):
        fields = dict(parts_of(back))
        # Its fields are written as JSON, in which an integer key would turn into text unnoticed.
        return all(_is_or_may_become(value[name], fields[name]) for name in value.keys() & fields)
    # Text for bytes would be read as base64.
    return not (isinstance(value, str) and isinstance(back, bytes | bytearray))


def _is_or_may_become(value: object, back: object) -> bool:
    if isinstance(value, list) and isinstance(back, list):
        return all(map(_is_or_may_become, value, back))
    return not find_difference(value, back) or _may_become(value, back)


def _has_lookalike(value: Any) -> bool:
    """Whether it holds what equals its JSON, though its receiver would miss its attributes."""
    if isinstance(value, Enum) or (isinstance(value, tuple) and hasattr(value, "_fields")):
        return True
    items = value.values() if isinstance(value, dict) else value
    return isinstance(value, dict | list | tuple) and any(map(_has_lookalike, items))


def _cannot_flatten(value: object) -> bool:
    try:
        flatten(value)
    except Exception:  # the caller reports the error of the whole
        return True
    return False


def _deepest(value: object, is_at_fault: Callable[[object], bool]) -> str:
    """The place of the innermost part that is at fault, such as ".lines[0]"."""
    path = ""
    for _ in range(codec.MAX_DEPTH):
        if not (found := next((one for one in parts_of(value) if is_at_fault(one[1])), None)):
            break
        step = f".{found[0]}" if is_record(type(value)) else f"[{quoted(found[0], 60)}]"
        path, value = path + step, found[1]
    return path


def _shown(annotation: Any) -> object:
    return annotation.__name__ if isinstance(annotation, type) else annotation
