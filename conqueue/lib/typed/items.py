"""Carries one item of a batch handler through JSON, by the annotations of the handler's lists."""

import operator
from collections.abc import Callable, Sequence
from functools import cached_property, reduce
from types import NoneType, UnionType
from typing import Any, Union, get_args, get_origin

from conqueue.lib.exceptions import ConfigError
from conqueue.lib.typed.parameters import parameters_of
from conqueue.lib.typed.signature import AnyConversion, Signature, conversion_for


class ItemSignature(Signature):
    """As if `(rows: list[Row]) -> list[int | Exception]` were `(rows: Row) -> int`."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        try:
            self._signature.bind([])
        except TypeError as error:
            raise ConfigError(
                f"A batch handler is called with one list of items, but for {self._name}(): "
                f"{error}."
            ) from None

    @cached_property
    def _conversions(self) -> dict[str, AnyConversion]:
        signature, scope, _ = parameters_of(self._function)
        items = next(iter(signature.parameters.values()))
        annotations = {items.name: items.annotation, "return": signature.return_annotation}
        found = {name: conversion_for(hint, scope, _item) for name, hint in annotations.items()}
        return {name: conversion for name, conversion in found.items() if conversion}


def _item(annotation: Any) -> Any:
    lists = [one for one in _members(annotation) if one is not NoneType]
    kinds = [kind for one in lists for kind in _members(next(iter(get_args(one)), Any))]
    values = [k for k in kinds if not (isinstance(k, type) and issubclass(k, BaseException))]
    return reduce(operator.or_, values) if values else Any


def _members(annotation: Any) -> Sequence[Any]:
    return get_args(annotation) if get_origin(annotation) in (Union, UnionType) else [annotation]
