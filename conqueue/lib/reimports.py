"""Tells a second import of a function from a second function of the same name.

The two functions alone do not tell: closures from one factory share their code, and a reload may
change it. What tells is the top-level code that was running when each was registered. If one run
of it registers a name twice, there are two functions.
"""

import inspect
import os
from collections.abc import Callable
from types import CodeType
from typing import Any, NamedTuple


class Run(NamedTuple):
    """One execution of a module, a script or a notebook's cell."""

    code: CodeType
    scope: dict[str, Any]

    @property
    def file(self) -> str | None:
        """None unless the code is the whole of a module's file."""
        file = self.scope.get("__file__")
        is_whole = isinstance(file, str) and _is_same_path(file, self.code.co_filename)
        return os.path.realpath(self.code.co_filename) if is_whole else None


def current_run() -> Run | None:
    frame = inspect.currentframe()
    while frame and frame.f_code.co_name != "<module>":
        frame = frame.f_back
    return Run(frame.f_code, frame.f_globals) if frame else None


def is_run_again(before: Run | None, now: Run | None, function: Callable[..., Any]) -> bool:
    """Whether `now`, which registers `function`, takes the place of `before`."""
    if not before or not now or (before.code is now.code and before.scope is now.scope):
        return False
    if before.file and now.file:
        return before.file == now.file
    if before.code == now.code:
        return before.scope.get("__name__") == now.scope.get("__name__")
    # In a notebook, a new `def` replaces the old one. A new call of a factory does not.
    own_code = getattr(inspect.unwrap(function), "__code__", None)
    is_defined_here = own_code is not None and any(c is own_code for c in now.code.co_consts)
    return before.scope is now.scope and is_defined_here


def is_rerun_of(before: Run | None, now: Run | None, function: Callable[..., Any]) -> bool:
    """`is_run_again` for the very same function, which a notebook's later cell may redecorate."""
    is_later_cell = before and now and before.scope is now.scope and before.code is not now.code
    return bool(is_later_cell) or is_run_again(before, now, function)


def is_same_def(one: Callable[..., Any], other: Callable[..., Any]) -> bool:
    """Whether both are one function under any decorators, or its copies from two imports."""
    one, other = inspect.unwrap(one), inspect.unwrap(other)
    if not (inspect.isfunction(one) and inspect.isfunction(other)):
        return bool(one == other)
    return one is other or (
        one.__code__ == other.__code__
        and (one.__code__ is not other.__code__ or one.__globals__ is not other.__globals__)
        and _is_same_path(one.__code__.co_filename, other.__code__.co_filename)
        and "<locals>" not in one.__code__.co_qualname
    )


def _is_same_path(one: str, other: str) -> bool:
    return os.path.realpath(one) == os.path.realpath(other)
