"""Users' hooks, checked and adapted, so that callers need not care whether one is async."""

import inspect
from collections.abc import Awaitable, Callable, Iterator
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    asynccontextmanager,
    contextmanager,
)
from contextvars import copy_context
from typing import Any, Literal, cast

from conqueue.lib import loops
from conqueue.lib.exceptions import ConfigError
from conqueue.lib.typed.parameters import signature_of

Event = Literal["child_start", "child_stop", "task_failed", "task_ended"]
_ARGUMENTS = {"child_start": 0, "child_stop": 0, "task_failed": 2, "task_ended": 1}


def for_event(event: Event, hook: Callable[..., object]) -> Callable[..., None]:
    """A function that returns when the hook has ended."""
    if inspect.isgeneratorfunction(hook) or inspect.isasyncgenfunction(hook):
        raise ConfigError(f"{hook!r} yields, so calling it would not run it. Make it return.")
    call = _lenient(hook, _ARGUMENTS[event])

    def run(*arguments: object) -> None:
        if isinstance(returned := call(*arguments), Awaitable):
            loops.finish(returned)

    return run


class Returned:
    """Holds what the hooks' `yield` gives, once it is known."""

    value: object = None


class Around:
    """A generator that yields once, as a context manager."""

    def __init__(self, hook: Callable[..., Any]) -> None:
        self.is_async = inspect.isasyncgenfunction(hook)
        if not self.is_async and not inspect.isgeneratorfunction(hook):
            raise ConfigError(f"{_name(hook)} must be a generator that yields once.")
        self._hook = _lenient(hook, 1)

    def __call__(
        self, argument: object, returned: Returned | None = None
    ) -> AbstractContextManager[object]:
        returned = returned or Returned()
        if self.is_async:
            return _blocking(self.awaited(argument, returned))
        return _as_manager(self._hook(argument), returned)

    def awaited(self, argument: object, returned: Returned) -> AbstractAsyncContextManager[object]:
        return _as_async_manager(self._hook(argument), returned)


class _Sending:
    """Sends a generator the returned value, where contextlib would send it None."""

    def __init__(self, generator: Any, returned: Returned) -> None:
        self._generator = generator
        self._returned = returned

    def __next__(self) -> Any:
        return self._generator.send(self._returned.value)

    def __anext__(self) -> Any:
        return self._generator.asend(self._returned.value)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._generator, name)


_as_manager: Callable[..., AbstractContextManager[object]] = contextmanager(cast(Any, _Sending))
_as_async_manager: Callable[..., AbstractAsyncContextManager[object]] = asynccontextmanager(
    cast(Any, _Sending)
)


@contextmanager
def _blocking(manager: AbstractAsyncContextManager[object]) -> Iterator[None]:
    """The hook has one context for both halves, or the second could not reset a variable.

    That and the caller's are kept alike, as if they were one.
    """
    context = copy_context()
    loop = loops.at_home()
    loop.finish(manager.__aenter__(), context)
    adopted = loops.adopt(context)

    def leave(error: BaseException | None) -> object:
        context.run(loops.adopt, copy_context())
        details = (type(error), error, error.__traceback__) if error else (None, None, None)
        try:
            return loop.finish(manager.__aexit__(*details), context)
        finally:
            loops.adopt(context)
            for token in adopted:
                if token.var not in context:
                    token.var.reset(token)

    try:
        yield
    except BaseException as error:
        if not leave(error):
            raise
    else:
        leave(None)


def _lenient(hook: Callable[..., Any], offered: int) -> Callable[..., Any]:
    """A hook may leave out the last of the arguments that it is offered."""
    signature = signature_of(hook)
    for count in range(offered, -1, -1):
        try:
            signature.bind(*range(count))
        except TypeError:
            continue
        return lambda *arguments: hook(*arguments[:count])
    raise ConfigError(f"The hook {_name(hook)}{signature} may take at most {offered} arguments.")


def _name(hook: object) -> str:
    return getattr(hook, "__name__", repr(hook))
