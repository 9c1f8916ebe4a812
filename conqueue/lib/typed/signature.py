"""Checks a call against its function, and carries its arguments and result through JSON."""

import inspect
import typing
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

from conqueue.lib import advice
from conqueue.lib.codec import check_fits, encode
from conqueue.lib.exceptions import PayloadError
from conqueue.lib.typed.conversion import Conversion, Unusable
from conqueue.lib.typed.converters import converter_for
from conqueue.lib.typed.parameters import parameters_of

Arguments = tuple[Sequence[Any], Mapping[str, Any]]
_AnyConversion = Conversion | Unusable
_Step = Callable[[_AnyConversion | None, Any, str], Any]
_LONGEST_REDIS_STRING = 2**29


class Signature:
    """Reads annotations on first use, when the names in them exist."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._signature, _, self._is_guess = parameters_of(function)
        self._valid_shapes: set[tuple[object, ...]] = set()

    @property
    def converts(self) -> bool:
        return any(isinstance(conversion, Conversion) for conversion in self._conversions.values())

    @property
    def converts_result(self) -> bool:
        return "return" in self._conversions

    def arguments_to_json(
        self, args: Sequence[Any], kwargs: Mapping[str, Any], max_bytes: int = _LONGEST_REDIS_STRING
    ) -> Arguments:
        """Raises TypeError if the call is wrong, and PayloadError if a value is."""
        self._check_shape(args, kwargs)
        # A schedule's empty call is checked at the decorator, too early to read annotations.
        if not (args or kwargs) or not self._conversions:
            return args, kwargs
        check_fits((args, kwargs), max_bytes, "call")
        by_position = self._guess_to_json if self._is_guess else _to_json
        return self._convert(args, kwargs, by_position, _to_json)

    def arguments_from_json(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Arguments:
        self._check_shape(args, kwargs)
        if not (args or kwargs) or not self._conversions:
            return args, kwargs
        return self._convert(args, kwargs, _from_json, _from_json)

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

    def _convert(
        self, args: Sequence[Any], kwargs: Mapping[str, Any], by_position: _Step, by_name: _Step
    ) -> Arguments:
        conversion = self._conversions.get
        positional, keywords, rest = self._parameters
        names = [positional[min(i, len(positional) - 1)] for i in range(len(args))]
        return (
            [
                by_position(conversion(name), arg, name)
                for name, arg in zip(names, args, strict=True)
            ],
            {k: by_name(conversion(k if k in keywords else rest), v, k) for k, v in kwargs.items()},
        )

    def _guess_to_json(self, conversion: _AnyConversion | None, value: object, name: str) -> Any:
        """Even another parameter's annotation will do, as long as the value arrives unchanged."""
        try:
            if conversion:
                return conversion.to_json(value, f"The argument {name}", exactly=True)
            encode(value, _LONGEST_REDIS_STRING, f"The argument {name}")
        except PayloadError as error:
            raise PayloadError(
                f"{error} If a decorator of {self._name}() supplies {name} or an earlier "
                "parameter, pass the others by keyword, so that each meets its own annotation."
            ) from None
        return value

    def _check_shape(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        shape = (len(args), *kwargs)
        if shape in self._valid_shapes:
            return
        try:
            self._signature.bind(*args, **kwargs)
        except TypeError as error:
            raise TypeError(f"{self._name}(): {error}{self._hint(kwargs)}") from None
        if len(self._valid_shapes) < 64:
            self._valid_shapes.add(shape)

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
    def _conversions(self) -> dict[str, _AnyConversion]:
        signature, scope, _ = parameters_of(self._function)  # again, now that later names exist
        annotations = {name: p.annotation for name, p in signature.parameters.items()}
        annotations["return"] = signature.return_annotation
        found = {name: _conversion_for(hint, scope) for name, hint in annotations.items()}
        return {name: conversion for name, conversion in found.items() if conversion}


def _to_json(conversion: _AnyConversion | None, value: object, name: str) -> Any:
    return conversion.to_json(value, f"The argument {name}") if conversion else value


def _from_json(conversion: _AnyConversion | None, plain: object, name: str) -> Any:
    return conversion.from_json(plain, f"The argument {name}") if conversion else plain


def _conversion_for(annotation: Any, scope: dict[str, Any]) -> _AnyConversion | None:
    """One at a time, so that a name imported only for type checkers costs only its own."""
    if annotation is inspect.Signature.empty:
        return None
    holder = type("Holder", (), {"__annotations__": {"it": annotation}})
    try:
        annotation = typing.get_type_hints(holder, scope)["it"]
        converter = converter_for(annotation)
    except (NameError, AttributeError, TypeError, SyntaxError) as error:
        return Unusable(annotation, error)
    return Conversion(annotation, converter) if converter else None
