"""The exceptions that steps raise.

One is saved only once the handler has caught it, and the next durable call is the sign of that.
With several coroutines the sign may mislead, since that call may be a neighbour's that knows
nothing of the exception. It is saved all the same, but not as *sure*: if it ends the attempt, the
attempt is retried as usual, and the exception is forgotten.
"""

import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from conqueue.lib import codec, loops
from conqueue.lib.exceptions import Later, PayloadError, RetryIn
from conqueue.lib.outcomes import MAX_ERROR_BYTES, describe_exception
from conqueue.lib.steps import Step, name_in

# The modules that start a handler's own coroutine, and those that call one that blocks.
_STARTERS = ("conqueue.lib.loops", "conqueue.worker.child.pools.coroutines")
_CALLERS = ("conqueue.worker.child.calling", "conqueue.worker.child.serial")
_MAX_MEMBERS = 20  # of an exception group


@dataclass(eq=False)
class Raised:
    error: BaseException
    step_ids: Sequence[str]
    is_sure: bool = True
    saved_as_sure: bool | None = True  # None: it is not saved
    took_ms: int = 0
    coroutine: Any = None  # the asyncio task in which it was raised
    neighbours: set[Any] = field(default_factory=set)  # the others that there were then

    def as_step(self) -> Step:
        value = codec.dump(_describe(self.error) | {"is_sure": self.is_sure})
        return Step(self.step_ids[0], "failed", value)


class Exceptions:
    def __init__(self) -> None:
        self.unsettled: list[Raised] = []  # not saved, or not as sure
        self._all: list[Raised] = []

    def note_raised(self, step_id: str, error: Exception, took_ms: int) -> None:
        if not any(isinstance(one, Later | RetryIn) for one in _members(error)):
            self._note_unsettled(Raised(error, [step_id], False, None, took_ms))

    def final(self, error: Exception, step_ids: Sequence[str] = ()) -> Exception:
        """Returns it. Another attempt would only raise it again, from those steps if any."""
        self._all.append(Raised(error, step_ids))
        return error

    def raised_again(self, step: Step) -> Exception:
        stored = codec.decode(step.value)
        error = _rebuild(stored)
        error.add_note(f"Saved from the step {step.name!r}, which raised:\n{stored['traceback']}")
        if stored["is_sure"]:
            return self.final(error, [step.id])
        self._note_unsettled(Raised(error, [step.id], False, False))
        return error

    def note_next_call(self) -> None:
        """Call it from the thread or the coroutine that makes the call."""
        for raised in tuple(self.unsettled):
            raised.is_sure = raised.is_sure or _has_caught(raised)

    def to_save(self) -> list[Raised]:
        self.unsettled = [one for one in self.unsettled if not one.saved_as_sure]
        return [one for one in self.unsettled if one.saved_as_sure is not one.is_sure]

    def end_round(self) -> None:
        def stays(raised: Raised) -> bool:
            return any(step_id[0] == "p" for step_id in raised.step_ids)

        self._all, self.unsettled = [*filter(stays, self._all)], [*filter(stays, self.unsettled)]

    def is_final(self, error: BaseException) -> bool:
        is_wanted = isinstance(error, RetryIn)
        return not is_wanted and any(raised.saved_as_sure for raised in self._behind(error))

    def for_the_store(self, error: BaseException, *, is_last: bool) -> dict[str, list[str]]:
        """What a retry forgets, and the unsaved steps that `from_step` may name."""
        behind = self._behind(error)
        saved = [
            one for one in behind if one.saved_as_sure is False or (one.saved_as_sure and is_last)
        ]
        unsaved = [one for one in behind if one.saved_as_sure is None]
        return {
            "forget": [step_id for one in saved for step_id in one.step_ids],
            "raised": [name_in(one.step_ids[0]) for one in unsaved[:_MAX_MEMBERS]],
        }

    def _note_unsettled(self, raised: Raised) -> None:
        if loops.is_running_here():
            asyncio = sys.modules["asyncio"]
            raised.coroutine, raised.neighbours = asyncio.current_task(), asyncio.all_tasks()
        self._all.append(raised)
        self.unsettled.append(raised)

    def _behind(self, error: BaseException) -> list[Raised]:
        """The error itself, its members, and whatever any of those was raised `from`."""
        found, seen = [error], set()
        for one in found:  # it grows meanwhile
            if id(one) not in seen:
                seen.add(id(one))
                found += (
                    [*getattr(one, "exceptions", ())] if isinstance(one, BaseExceptionGroup) else []
                )
                found += [one.__cause__] if one.__cause__ else []
        return [raised for raised in self._all if id(raised.error) in seen]


def _has_caught(raised: Raised) -> bool:
    """Whether the caller comes after the code that the exception was raised in."""
    if not loops.is_running_here():
        frame: Any = sys._getframe()
        while frame and frame.f_globals.get("__name__") not in _CALLERS:
            frame = frame.f_back
        return frame is not None  # or else this is a thread that the handler has started
    own, other = sys.modules["asyncio"].current_task(), raised.coroutine
    if own is other or other is None:
        return True
    frame = getattr(own.get_coro(), "cr_frame", None)
    is_the_handlers = frame is not None and frame.f_globals.get("__name__") in _STARTERS
    was_awaited = other.done() and not getattr(other, "_log_traceback", False)
    return was_awaited and (is_the_handlers or own not in raised.neighbours)


def _members(error: BaseException) -> Iterator[BaseException]:
    yield error
    for member in error.exceptions if isinstance(error, BaseExceptionGroup) else ():
        yield from _members(member)


def _describe(error: BaseException) -> dict[str, Any]:
    classes = [one for one in type(error).__mro__ if issubclass(one, Exception)]
    stored: dict[str, Any] = codec.decode(describe_exception(error))
    stored["classes"] = [*map(_path_of, classes)]
    stored["attributes"] = {name: one for name, one in vars(error).items() if _is_json(one)}
    if isinstance(error, ExceptionGroup):
        members = [*map(_describe, error.exceptions[:_MAX_MEMBERS])]
        return stored | {"args": [error.message[:200]], "members": members}
    args = _built_in_base(type(error)).__reduce__(error)[1]  # an OSError's has its file names
    return stored | {"args": args if _is_json(args) else [stored["message"]]}


def _rebuild(stored: dict[str, Any]) -> Exception:
    """Of its own class if that is loaded, or else of a namesake below its nearest base that is.

    Nothing is imported, and no `__init__` of the user's is run, since it may take other arguments.
    """
    loaded, args = _loaded_classes(), stored["args"]
    if "members" in stored:
        args = [*args, [*map(_rebuild, stored["members"])]]
    namesake = {"__str__": lambda _: stored["message"], "__module__": __name__}
    for path in stored["classes"]:
        for is_own in (True, False) if path == stored["path"] else (False,):
            with suppress(Exception):  # it is not loaded, or cannot be made in this way
                kind = loaded[path] if is_own else type(stored["type"], (loaded[path],), namesake)
                base: Any = _built_in_base(kind)
                error: Exception = base.__new__(kind, *args)
                base.__init__(error, *args)
                vars(error).update(stored["attributes"])
                reads = codec.decode(describe_exception(error))["message"]
                if reads == stored["message"] or "members" in stored:
                    return error
    return Exception(stored["message"])


def _loaded_classes() -> dict[str, type[Exception]]:
    found: list[type[Exception]] = [Exception]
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
