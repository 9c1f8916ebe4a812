"""Carries a step's exception through JSON, so that the same `except` clause catches it on a rerun.

Nothing is imported, and no `__init__` of the user's is run, since it may take other arguments.
"""

import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NoReturn

from conqueue.lib import codec
from conqueue.lib.exceptions import PayloadError
from conqueue.lib.outcomes import MAX_ERROR_BYTES, describe_exception

_MAX_MEMBERS = 20  # of an exception group, or of a ValidationError
_PYDANTICS = "pydantic_core._pydantic_core.ValidationError"  # it can be made in one way only


def describe(error: BaseException) -> dict[str, Any]:
    stored: dict[str, Any] = codec.decode(describe_exception(error))
    stored["classes"] = [_path_of(one) for one in type(error).__mro__ if issubclass(one, Exception)]
    stored["attributes"] = {name: one for name, one in vars(error).items() if _is_json(one)}
    args = _built_in_base(type(error)).__reduce__(error)[1]  # an OSError's has its file names
    stored["args"] = args if _is_json(args) else [stored["message"]]
    if isinstance(error, ExceptionGroup):
        stored["args"] = [error.message[:200]]
        stored["members"] = [*map(describe, error.exceptions[:_MAX_MEMBERS])]
    elif stored["path"] == _PYDANTICS:
        invalid: Any = error
        lines = codec.decode(invalid.json(include_url=False, include_context=False))[:_MAX_MEMBERS]
        lines = [line if _is_json(line) else line | {"input": None} for line in lines]
        stored["args"] = [invalid.title, lines]
    return stored


def rebuild(stored: dict[str, Any]) -> Exception:
    """Of its own class, if that then reads the same. Or else of a namesake below it, or a base."""
    loaded, args = _loaded_classes(), stored["args"]
    if "members" in stored:
        args = [*args, [*map(rebuild, stored["members"])]]
    if stored["path"] == _PYDANTICS and _PYDANTICS in loaded:
        return _rebuild_validation_error(*args)
    for kind in _candidates(stored, loaded):
        with suppress(Exception):  # it cannot be made in this way
            base = _built_in_base(kind)
            error: Exception = base.__new__(kind, *args)
            error.args = error.args or tuple(args)
            with suppress(TypeError):  # some of its arguments were no JSON
                base.__init__(error, *args)
            vars(error).update(stored["attributes"])
            getattr(error, "__notes__", None)  # its __getattr__ may need what was not saved
            reads = codec.decode(describe_exception(error))["message"]
            if reads == stored["message"] or "members" in stored:
                return error
    return Exception(stored["message"])


def _candidates(stored: dict[str, Any], loaded: dict[str, type]) -> Iterator[Any]:
    def lacks(_: object, name: str) -> NoReturn:
        raise AttributeError(f"This {stored['type']} was saved by a step, without its {name!r}.")

    own = {"__str__": lambda _: stored["message"], "__getattr__": lacks, "__module__": __name__}
    if stored["path"] in loaded:
        yield loaded[stored["path"]]
    for base in filter(None, map(loaded.get, stored["classes"])):
        with suppress(TypeError):  # it allows no subclass
            yield type(stored["type"], (base,), own)


def _rebuild_validation_error(title: str, lines: list[dict[str, Any]]) -> Exception:
    core = sys.modules["pydantic_core"]
    for line in lines:
        line["type"] = core.PydanticCustomError(line["type"], line.pop("msg"))
        line["loc"] = tuple(line["loc"])
    error: Exception = core.ValidationError.from_exception_data(title, lines)
    return error


def _loaded_classes() -> dict[str, type]:
    found: list[type] = [Exception]
    for kind in found:  # it grows meanwhile
        found += type.__subclasses__(kind)
    return {_path_of(kind): kind for kind in found}


def _path_of(kind: type) -> str:
    return f"{kind.__module__}.{kind.__qualname__}"


def _built_in_base(kind: type) -> Any:
    return next(one for one in kind.__mro__ if one.__module__ == "builtins")


def _is_json(value: object) -> bool:
    try:
        return bool(codec.encode(value, MAX_ERROR_BYTES))
    except PayloadError:
        return False
