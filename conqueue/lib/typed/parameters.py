"""What a direct call of a function takes, through its decorators, and with which annotations."""

import inspect
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from inspect import Parameter
from typing import Any, NamedTuple

from conqueue.lib.typed.forwarding import Forwarding, read_forwarding

_VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


class Parameters(NamedTuple):
    signature: inspect.Signature
    scope: dict[str, Any]  # where the names in its annotations are looked up
    is_guess: bool = False  # a decorator may move positional arguments to other parameters


def parameters_of(function: Callable[..., Any]) -> Parameters:
    if getattr(function, "__signature__", None) and not inspect.ismethod(function):
        return Parameters(signature_of(function), _scope_of(function))
    if isinstance(function, partial):
        return _given(parameters_of(function.func), *function.args, **function.keywords)
    if inspect.ismethod(function):
        return _given(parameters_of(function.__func__), function.__self__)
    if wrapped := getattr(function, "__wrapped__", None):
        return _through(function, wrapped)
    if not isinstance(function, type) and inspect.isfunction(type(function).__call__):
        return _given(parameters_of(type(function).__call__), function)
    return Parameters(signature_of(function), _scope_of(function))


def _scope_of(function: Callable[..., Any]) -> dict[str, Any]:
    return getattr(inspect.unwrap(function), "__globals__", {})


def _given(inner: Parameters, /, *args: object, **kwargs: object) -> Parameters:
    """What is left to give, by the rules of functools.partial."""

    def stand_in() -> None: ...

    stand_in.__signature__ = inner.signature  # type: ignore[attr-defined]
    return inner._replace(signature=signature_of(partial(stand_in, *args, **kwargs)))


def _through(wrapper: Callable[..., Any], wrapped: Callable[..., Any]) -> Parameters:
    inner = parameters_of(wrapped)
    if inspect.isfunction(wrapper):
        own = list(signature_of(wrapper, follow_wrapped=False).parameters.values())
    elif inspect.isfunction(call := type(wrapper).__call__):
        own = list(_given(parameters_of(call), wrapper).signature.parameters.values())
    else:
        return inner  # written in C, as lru_cache and staticmethod are
    if way := read_forwarding(wrapper, wrapped):
        with suppress(ValueError):  # no signature can say what it takes
            return inner._replace(signature=_combine(own, inner, way))
    # The likeliest: it passes on what it gets, in order.
    by_position = [p.name for p in own if p.kind < p.VAR_POSITIONAL]
    way = Forwarding(tuple(by_position[: len(_positional(inner))]), changes_keywords=True)
    return Parameters(_combine(own, inner, way, is_guess=True), inner.scope, is_guess=True)


def _combine(
    own: list[Parameter], inner: Parameters, way: Forwarding, *, is_guess: bool = False
) -> inspect.Signature:
    """The wrapper's named parameters, and in place of its stars those that they lead to."""
    named = [_annotated(p, inner, way) for p in own if p.kind not in _VARIADIC]
    stars = {p.kind: p.replace(annotation=p.empty) for p in own if p.kind in _VARIADIC}
    taken = {p.name for p in named}
    positional = [p for p in named if p.kind != p.KEYWORD_ONLY]
    rest = [
        p
        for one in _left_over(inner, way)
        if (p := _reached_through(one, stars)) and p.name not in taken
    ]
    if way.changes_keywords or any(p.default is not p.empty for p in positional):
        rest = [p if p.kind in _VARIADIC else p.replace(default=None) for p in rest]
    for kind, is_open in zip(_VARIADIC, (is_guess, way.changes_keywords), strict=True):
        if is_open and kind in stars and all(p.kind != kind for p in rest):
            rest.append(stars[kind].replace(name=f"_other_{stars[kind].name}"))
    if any(p.kind == p.POSITIONAL_OR_KEYWORD for p in positional):
        # A signature cannot have a positional-only parameter after such a one.
        rest = [p.replace(kind=max(p.kind, p.POSITIONAL_OR_KEYWORD)) for p in rest]
    return inner.signature.replace(parameters=sorted(named + rest, key=lambda p: p.kind))


def _left_over(inner: Parameters, way: Forwarding) -> list[Parameter]:
    """The wrapped function's parameters that the wrapper does not fill."""
    keywords = dict(way.named)
    left = _given(inner, *way.before, **keywords)
    every = left.signature.parameters.values()
    last = [p.name for p in every if p.kind < p.VAR_POSITIONAL and p.default is p.empty]
    filled = {*keywords, *last[max(0, len(last) - len(way.after)) :]}
    return [p for p in every if p.name not in filled]


def _reached_through(one: Parameter, stars: dict[Any, Parameter]) -> Parameter | None:
    by_position, by_name = (kind in stars for kind in _VARIADIC)
    if one.kind != one.POSITIONAL_OR_KEYWORD:
        return one if (by_position if one.kind <= one.VAR_POSITIONAL else by_name) else None
    if by_position:
        return one if by_name else one.replace(kind=one.POSITIONAL_ONLY)
    return one.replace(kind=one.KEYWORD_ONLY) if by_name else None


def _annotated(own: Parameter, inner: Parameters, way: Forwarding) -> Parameter:
    """The annotation of the parameter that it is passed to, else its own or its namesake's."""
    leads_to = dict(zip(way.before, _positional(inner), strict=False))
    leads_to.update({variable: keyword for keyword, variable in way.named})
    if own.name not in leads_to and own.name in (declared := dict(way.annotations)):
        return own.replace(annotation=declared[own.name])
    target = inner.signature.parameters.get(leads_to.get(own.name, own.name))
    return own.replace(annotation=target.annotation if target else own.empty)


def _positional(parameters: Parameters) -> list[str]:
    every = parameters.signature.parameters.values()
    return [p.name for p in every if p.kind < p.VAR_POSITIONAL]


if sys.version_info >= (3, 14):
    from annotationlib import Format

    def signature_of(function: Callable[..., Any], **options: Any) -> inspect.Signature:
        """A name that does not exist yet becomes a ForwardRef, where it would raise NameError."""
        return inspect.signature(function, annotation_format=Format.FORWARDREF, **options)

else:

    def signature_of(function: Callable[..., Any], **options: Any) -> inspect.Signature:
        return inspect.signature(function, **options)
