"""Checks a call against its function, and carries its arguments and result through JSON."""

import inspect
import typing
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

from conqueue.lib.annotations import signature_of
from conqueue.lib.carriers import Carrier, carrier_for
from conqueue.lib.codec import check_fits

Arguments = tuple[Sequence[Any], Mapping[str, Any]]
_LONGEST_REDIS_STRING = 2**29


class Signature:
    """Reads annotations on first use, when the names in them exist."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._signature = signature_of(function)
        self._valid_shapes: set[tuple[object, ...]] = set()

    @property
    def converts(self) -> bool:
        return bool(self._carriers)

    @property
    def converts_result(self) -> bool:
        return "return" in self._carriers

    def arguments_to_json(
        self, args: Sequence[Any], kwargs: Mapping[str, Any], max_bytes: int = _LONGEST_REDIS_STRING
    ) -> Arguments:
        """Raises TypeError if the call is wrong, and PayloadError if a value is."""
        if (args or kwargs) and self._carriers:
            check_fits((args, kwargs), max_bytes, "call")
        return self._convert(args, kwargs, Carrier.to_json)

    def arguments_from_json(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Arguments:
        return self._convert(args, kwargs, Carrier.from_json)

    def lacks_any(self, keywords: Iterable[str]) -> bool:
        _, known, rest = self._parameters
        return not rest and not known.issuperset(keywords)

    def result_to_json(self, value: object, max_bytes: int = _LONGEST_REDIS_STRING) -> Any:
        if not (carrier := self._carriers.get("return")):
            return value
        check_fits(value, max_bytes, "result")
        return carrier.to_json(value, "result")

    def result_from_json(self, plain: object) -> Any:
        carrier = self._carriers.get("return")
        return carrier.from_json(plain, "result") if carrier else plain

    def _convert(
        self,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        convert: Callable[[Carrier, Any, str], Any],
    ) -> Arguments:
        self._check_shape(args, kwargs)
        # A schedule's empty call is checked at the decorator, too early to read annotations.
        if not (args or kwargs) or not self._carriers:
            return args, kwargs

        def one(parameter: str, label: str, value: Any) -> Any:
            carrier = self._carriers.get(parameter)
            return convert(carrier, value, f"The argument {label}") if carrier else value

        positional, keywords, rest = self._parameters
        names = [positional[min(i, len(positional) - 1)] for i in range(len(args))]
        return (
            [one(name, name, value) for name, value in zip(names, args, strict=True)],
            {k: one(k if k in keywords else rest, k, value) for k, value in kwargs.items()},
        )

    def _check_shape(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        shape = (len(args), *kwargs)
        if shape in self._valid_shapes:
            return
        try:
            self._signature.bind(*args, **kwargs)
        except TypeError as error:
            raise TypeError(f"{self._function.__name__}(): {error}") from None
        if len(self._valid_shapes) < 64:
            self._valid_shapes.add(shape)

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
    def _carriers(self) -> dict[str, Carrier]:
        scope = getattr(inspect.unwrap(self._function), "__globals__", {})
        signature = signature_of(self._function)  # again, now that later names exist
        annotations = {name: p.annotation for name, p in signature.parameters.items()}
        annotations["return"] = signature.return_annotation
        found = {name: carrier_for(_resolve(hint, scope)) for name, hint in annotations.items()}
        return {name: carrier for name, carrier in found.items() if carrier}


def _resolve(annotation: object, scope: dict[str, Any]) -> Any:
    """One at a time, so that a name imported only for type checkers costs only its own."""
    if annotation is inspect.Signature.empty:
        return Any
    holder = type("Holder", (), {"__annotations__": {"it": annotation}})
    try:
        return typing.get_type_hints(holder, scope)["it"]
    except (NameError, AttributeError, TypeError, SyntaxError):
        return Any
