"""Checks a call against its function, and carries its arguments and result through JSON."""

import inspect
import typing
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial
from types import FunctionType
from typing import Any
from weakref import WeakKeyDictionary

from conqueue.lib import advice
from conqueue.lib.codec import check_fits, encode
from conqueue.lib.exceptions import PayloadError
from conqueue.lib.typed import marks
from conqueue.lib.typed.conversion import Conversion, Unusable
from conqueue.lib.typed.converters import converter_for
from conqueue.lib.typed.parameters import parameters_of

Arguments = tuple[Sequence[Any], Mapping[str, Any]]
AnyConversion = Conversion | Unusable
# An argument's position or keyword, what errors call it, and its conversion.
_Slot = tuple[Any, str, AnyConversion | None]
_LONGEST_REDIS_STRING = 2**29
_result_conversions: WeakKeyDictionary[Any, AnyConversion | None] = WeakKeyDictionary()


class Signature:
    """Reads annotations on first use, when the names in them exist."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._signature, _, self._is_guess = parameters_of(function)
        self._by_shape: dict[object, list[_Slot]] = {}  # of the calls that were right

    @property
    def converts(self) -> bool:
        return self.converts_result or Conversion in map(type, self._conversions.values())

    @property
    def converts_result(self) -> bool:
        return "return" in self._conversions

    @property
    def of_result(self) -> AnyConversion | None:
        return self._conversions.get("return")

    @property
    def positional_names(self) -> list[str]:
        return self._parameters[0]

    def arguments_to_json(
        self, args: Sequence[Any], kwargs: Mapping[str, Any], max_bytes: int = _LONGEST_REDIS_STRING
    ) -> Arguments:
        """Raises TypeError if the call is wrong, and PayloadError if a value is."""
        if not (slots := self._slots(args, kwargs)):
            return args, kwargs
        check_fits((args, kwargs), max_bytes, "call")
        args, kwargs = [*args], {**kwargs}
        for place, title, conversion in slots:
            holder: Any = args if type(place) is int else kwargs
            if self._is_guess and holder is args:
                holder[place] = self._guess_to_json(conversion, holder[place], title)
            elif conversion:
                holder[place] = conversion.to_json(holder[place], title)
        return args, kwargs

    def convert_from_json(self, args: list[Any], kwargs: dict[str, Any], text: bytes = b"") -> None:
        """In place. Give the `text` that our codec made of them, and it is searched only once."""
        if slots := self._slots(args, kwargs):
            may_have_marks = not text or marks.are_in(text)
            for place, title, conversion in slots:
                if conversion:
                    holder: Any = args if type(place) is int else kwargs
                    holder[place] = conversion.from_json(holder[place], title, may_have_marks)

    def lacks_any(self, keywords: Iterable[str]) -> bool:
        _, known, rest = self._parameters
        return not rest and not known.issuperset(keywords)

    def result_to_json(self, value: object, max_bytes: int = _LONGEST_REDIS_STRING) -> Any:
        if not (conversion := self._conversions.get("return")):
            return value
        check_fits(value, max_bytes, "result")
        return conversion.to_json(value, "result")

    def result_from_json(self, plain: object) -> Any:
        conversion = self._conversions.get("return")
        return conversion.from_json(plain, "result") if conversion else plain

    def _guess_to_json(self, conversion: AnyConversion | None, value: object, title: str) -> Any:
        """Even another parameter's annotation will do, as long as the value arrives unchanged."""
        try:
            if conversion:
                return conversion.to_json(value, title, exactly=True)
            encode(value, _LONGEST_REDIS_STRING, title)
        except PayloadError as error:
            name = title.rpartition(" ")[2]
            raise PayloadError(
                f"{error} If a decorator of {self._name}() supplies {name} or an earlier "
                "parameter, pass the others by keyword, so that each meets its own annotation."
            ) from None
        return value

    def _slots(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[_Slot]:
        """Empty if there is nothing to convert. Raises TypeError if the call is wrong."""
        shape = (len(args), *kwargs) if kwargs else len(args)
        if (slots := self._by_shape.get(shape)) is not None:
            return slots
        try:
            self._signature.bind(*args, **kwargs)
        except TypeError as error:
            raise TypeError(f"{self._name}(): {error}{self._hint(kwargs)}") from None
        slots = []
        # A schedule's empty call is checked at the decorator, too early to read annotations.
        if shape and (conversions := self._conversions):
            positional, keywords, rest = self._parameters
            for index in range(len(args)):
                name = positional[min(index, len(positional) - 1)]
                slots.append((index, f"The argument {name}", conversions.get(name)))
            for name in kwargs:
                conversion = conversions.get(name if name in keywords else rest)
                slots.append((name, f"The argument {name}", conversion))
        if len(self._by_shape) < 64:
            self._by_shape[shape] = slots
        return slots

    def _hint(self, keywords: Iterable[str]) -> str:
        """RQ and Celery take a task's options among its arguments."""
        for name in keywords:
            if self.lacks_any([name]) and (ours := advice.for_name("option", name)):
                return f". Options go in .options(); for {name}, {ours}."
        return ""

    @property
    def _name(self) -> str:
        return getattr(self._function, "__name__", type(self._function).__name__)

    @cached_property
    def _parameters(self) -> tuple[list[str], set[str], str]:
        """The names that take positional arguments, keywords, and any other keyword."""
        every = self._signature.parameters.values()
        return (
            [p.name for p in every if p.kind <= p.VAR_POSITIONAL],
            {p.name for p in every if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)},
            next((p.name for p in every if p.kind == p.VAR_KEYWORD), ""),
        )

    @cached_property
    def _conversions(self) -> dict[str, AnyConversion]:
        signature, scope, _ = parameters_of(self._function)  # again, now that later names exist
        annotations = {name: p.annotation for name, p in signature.parameters.items()}
        annotations["return"] = signature.return_annotation
        found = {name: conversion_for(hint, scope) for name, hint in annotations.items()}
        return {name: conversion for name, conversion in found.items() if conversion}


def result_conversion(function: Callable[..., Any]) -> AnyConversion | None:
    """For a step's function, which may be any callable, and is often made anew for each call."""
    lasting: Any
    if type(function) is FunctionType:  # the usual case, which must be quick
        owner, lasting = None, function
        if function.__name__ == "<lambda>":
            return None
    else:
        lasting = function.func if isinstance(function, partial) else function
        owner, lasting = getattr(lasting, "__self__", None), getattr(lasting, "__func__", lasting)
    try:
        return _result_conversions[lasting]
    except (KeyError, TypeError):
        pass  # it is new, or has no hash, or no weak reference
    try:
        signature, scope, _ = parameters_of(function)
        returned = signature.return_annotation
        if owner is not None and returned in ("Self", typing.Self):  # as for Model.model_validate
            return conversion_for(owner if isinstance(owner, type) else type(owner), scope)
        conversion = conversion_for(returned, scope)
    except ValueError:  # a built-in that has no signature
        conversion = None
    with suppress(TypeError):
        _result_conversions[lasting] = conversion
    return conversion


def conversion_for(
    annotation: Any, scope: dict[str, Any], pick: Callable[[Any], Any] = lambda whole: whole
) -> AnyConversion | None:
    """One at a time, so that a name imported only for type checkers costs only its own.

    `pick` chooses the part of the annotation that the value has.
    """
    if annotation is inspect.Signature.empty:
        return None
    holder = type("Holder", (), {"__annotations__": {"it": annotation}})
    try:
        annotation = pick(typing.get_type_hints(holder, scope)["it"])
        converter = converter_for(annotation)
    except (NameError, AttributeError, TypeError, SyntaxError) as error:
        return Unusable(annotation, error)
    return Conversion(annotation, converter) if converter else None
