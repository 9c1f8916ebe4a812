"""Reads from a wrapper's source how it passes its arguments on to the function that it wraps.

functools.wraps makes a wrapper claim the wrapped function's signature, also when it supplies an
argument itself. Only its source tells the two kinds apart without running it.
"""

import ast
import inspect
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache
from tokenize import TokenError
from types import CodeType, FunctionType
from typing import Any, ForwardRef, NamedTuple

_Def = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
_READING_METHODS = ("get", "items", "keys", "values", "copy")
# Any other function that is handed the keywords might add one.
_REPORTERS: tuple[str, ...] = ("print", "repr", "str", "len", "format", "dumps")
_REPORTERS += ("log", "debug", "info", "warning", "error", "exception")


class Forwarding(NamedTuple):
    """The call `wrapped(*before, *args, *after, **named, **kwargs)`.

    Each argument is the name of the variable that is passed, or None for any other expression.
    """

    before: tuple[str | None, ...] = ()
    after: tuple[str | None, ...] = ()
    named: tuple[tuple[str, str | None], ...] = ()
    changes_keywords: bool = False  # it may add others, or take some for itself
    annotations: tuple[tuple[str, object], ...] = ()  # the wrapper's own, which `wraps` replaces


def read_forwarding(wrapper: Callable[..., Any], wrapped: object) -> Forwarding | None:
    """None if the source is missing, or does not show where positional arguments go."""
    function: Any = wrapper if inspect.isfunction(wrapper) else type(wrapper).__call__
    if not (node := _parse(function.__code__)):
        return None
    variables = _closure(function)
    if function is not wrapper and node.args.args:
        variables[node.args.args[0].arg] = wrapper
    ways = {
        _read_call(call, node)
        for call in ast.walk(node)
        if isinstance(call, ast.Call) and _value_of(call.func, variables) is wrapped
    }
    if len({way and (way.before, way.after) for way in ways}) != 1 or not (way := ways.pop()):
        return None
    way = way._replace(annotations=tuple(_annotations(node, function.__globals__.get("__name__"))))
    return way._replace(named=(), changes_keywords=True) if ways else way


def _annotations(wrapper: _Def, module: str | None) -> Iterator[tuple[str, object]]:
    for one in (*wrapper.args.posonlyargs, *wrapper.args.args, *wrapper.args.kwonlyargs):
        text = ast.unparse(one.annotation) if one.annotation else "Any"
        if text.rpartition(".")[2] not in ("Any", "object"):
            yield one.arg, ForwardRef(text, module=module)


def _read_call(call: ast.Call, wrapper: _Def) -> Forwarding | None:
    rest, keywords = wrapper.args.vararg, wrapper.args.kwarg
    starred = [one for one in call.args if isinstance(one, ast.Starred)]
    if [_name(one.value) for one in starred] != ([rest.arg] if rest else []):
        return None
    if rest and _is_rebound(rest, wrapper):
        return None
    passed = tuple(map(_name, call.args))
    split = call.args.index(starred[0]) if starred else len(passed)
    spread = [_name(one.value) for one in call.keywords if one.arg is None]
    return Forwarding(
        before=passed[:split],
        after=passed[split + 1 :],
        named=tuple((one.arg, _name(one.value)) for one in call.keywords if one.arg),
        changes_keywords=spread != ([keywords.arg] if keywords else [])
        or bool(keywords and not _is_only_read(keywords, wrapper)),
    )


def _is_rebound(parameter: ast.arg, wrapper: _Def) -> bool:
    return any(
        (isinstance(node, ast.Name) and node.id == parameter.arg and type(node.ctx) is not ast.Load)
        or (isinstance(node, ast.arg) and node.arg == parameter.arg and node is not parameter)
        for node in ast.walk(wrapper)
    )


def _is_only_read(parameter: ast.arg, wrapper: _Def) -> bool:
    users = (
        node
        for node in ast.walk(wrapper)
        if parameter.arg in map(_name, ast.iter_child_nodes(node))
    )
    reported = [part for node in ast.walk(wrapper) if _reports(node) for part in ast.walk(node)]
    is_shown = ast.keyword | ast.Tuple | ast.Dict | ast.BinOp
    return all(
        _only_reads(node) or _reports(node) or (isinstance(node, is_shown) and node in reported)
        for node in users
    )


def _reports(node: ast.AST) -> bool:
    return isinstance(node, ast.Call) and ast.unparse(node.func).rpartition(".")[2] in _REPORTERS


def _only_reads(node: ast.AST) -> bool:
    match node:
        case ast.keyword(arg=None) | ast.Compare() | ast.FormattedValue():
            return True
        case ast.Subscript(ctx=ast.Load()):
            return True
    return isinstance(node, ast.Attribute) and node.attr in _READING_METHODS


def _name(node: ast.AST) -> str | None:
    return node.id if isinstance(node, ast.Name) else None


def _value_of(node: ast.expr, variables: dict[str, object]) -> object:
    if isinstance(node, ast.Attribute):
        return inspect.getattr_static(_value_of(node.value, variables), node.attr, None)
    return variables.get(_name(node) or "")


def _closure(function: FunctionType) -> dict[str, object]:
    variables = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # it has no value yet
            variables[name] = cell.cell_contents
    return variables


@lru_cache(maxsize=256)
def _parse(code: CodeType) -> _Def | None:
    try:
        source = inspect.getsource(code)
        # Removing the indent would trip over a string of several lines.
        tree = ast.parse(f"if True:\n{source}" if source[:1].isspace() else source)
    except (OSError, SyntaxError, TokenError):
        return None
    found = [
        node
        for node in ast.walk(tree)
        if isinstance(node, _Def) and getattr(node, "name", "<lambda>") == code.co_name
    ]
    return found[0] if len(found) == 1 else None
