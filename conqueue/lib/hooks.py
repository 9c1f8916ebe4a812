"""Users' hooks, checked and adapted, so that callers need not care whether one is async."""

import inspect
from collections.abc import Awaitable, Callable, Generator
from contextlib import AbstractContextManager, asynccontextmanager, contextmanager, suppress
from contextvars import copy_context
from typing import Any, Literal

from conqueue.lib import loops
from conqueue.lib.exceptions import ConfigError
from conqueue.lib.typed.parameters import signature_of

Event = Literal["child_start", "child_stop", "task_failed", "task_ended"]
_ARGUMENTS = {"child_start": 0, "child_stop": 0, "task_failed": 2, "task_ended": 1}


def for_event(event: Event, hook: Callable[..., object]) -> Callable[..., None]:
    """A function that returns when the hook has ended."""
    if inspect.isgeneratorfunction(hook) or inspect.isasyncgenfunction(hook):
        raise ConfigError(f"{hook!r} yields, so calling it would not run it. Make it return.")
    lenient = _lenient(hook, _ARGUMENTS[event])

    def run(*arguments: object) -> None:
        if isinstance(returned := lenient(*arguments), Awaitable):
            loops.finish(returned)

    return run


class Around:
    """A generator that yields once. `make` gives its own, and `make_blocking` a sync one."""

    def __init__(self, hook: Callable[..., Any]) -> None:
        self.is_async = inspect.isasyncgenfunction(hook)
        if not self.is_async and not inspect.isgeneratorfunction(hook):
            raise ConfigError(f"{_name(hook)} must be a generator that yields once.")
        self.make = make = _lenient(hook, 1)
        self.make_blocking = (lambda argument: _blocking(make(argument))) if self.is_async else make

    def __call__(self, argument: object) -> AbstractContextManager[object]:
        return _manager(self.make_blocking(argument))


# The functions below are the halves of contextlib's managers, but the `yield` gives a value.
# Whatever is thrown in goes through contextlib itself, which knows the odd cases.
_manager: Callable[[Any], AbstractContextManager[object]] = contextmanager(lambda same: same)
_async_manager = asynccontextmanager(lambda same: same)


def enter(generator: Any) -> None:
    for _ in generator:
        return
    raise RuntimeError("generator didn't yield")


def leave(generator: Any, value: object, error: BaseException | None = None) -> bool | None:
    """Returns whether the hook has swallowed the error."""
    if error is not None:
        return _manager(generator).__exit__(type(error), error, error.__traceback__)
    for _ in map(generator.send, (value,)):  # quicker than catching StopIteration
        generator.close()
        raise RuntimeError("generator didn't stop")
    return False


def aenter(generator: Any) -> Awaitable[object]:
    return _async_manager(generator).__aenter__()


async def aleave(generator: Any, value: object, error: BaseException | None = None) -> bool | None:
    if inspect.isgenerator(generator):
        return leave(generator, value, error)
    if error is not None:
        return await _async_manager(generator).__aexit__(type(error), error, error.__traceback__)
    with suppress(StopAsyncIteration):
        await generator.asend(value)
        await generator.aclose()
        raise RuntimeError("generator didn't stop")
    return False


def _blocking(generator: Any) -> Generator[None, object, None]:
    """The hook has one context for both halves, or the second could not reset a variable.

    That and the caller's are kept alike, as if they were one.
    """
    context = copy_context()
    loop = loops.at_home()
    loop.finish(aenter(generator), context)
    adopted = loops.adopt(context)

    def finish(value: object, error: BaseException | None) -> object:
        context.run(loops.adopt, copy_context())
        try:
            return loop.finish(aleave(generator, value, error), context)
        finally:
            loops.adopt(context)
            for token in adopted:
                if token.var not in context:
                    token.var.reset(token)

    try:
        value = yield
    except BaseException as error:
        if not finish(None, error):
            raise
    else:
        finish(value, None)


def _lenient(hook: Callable[..., Any], offered: int) -> Callable[..., Any]:
    """A hook may leave out the last of the arguments that it is offered."""
    signature = signature_of(hook)
    for count in range(offered, -1, -1):
        try:
            signature.bind(*range(count))
        except TypeError:
            continue
        return hook if count == offered else lambda *given: hook(*given[:count])  # noqa: B023
    raise ConfigError(f"The hook {_name(hook)}{signature} may take at most {offered} arguments.")


def _name(hook: object) -> str:
    return getattr(hook, "__name__", repr(hook))
