"""The exceptions that steps raise.

One is saved only once the handler has caught it, and the next durable call is the sign of that.
With several coroutines the sign may mislead, since that call may be a neighbour's that knows
nothing of the exception. It is saved all the same, but not as *sure*: if it ends the attempt, the
attempt is retried as usual, and the exception is forgotten.
"""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from conqueue.lib import codec, loops
from conqueue.lib.exceptions import Later, RetryIn
from conqueue.lib.steps import Step, name_in
from conqueue.worker.child.calling import members_of
from conqueue.worker.child.durable import rebuilding
from conqueue.worker.child.durable.naming import current_coroutine, is_the_handlers_flow

_MAX_NAMED = 20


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
        value = codec.dump(rebuilding.describe(self.error) | {"is_sure": self.is_sure})
        return Step(self.step_ids[0], "failed", value)


class Exceptions:
    def __init__(self) -> None:
        self.unsettled: list[Raised] = []  # not saved, or not as sure
        self._all: list[Raised] = []

    def note_raised(self, step_id: str, error: Exception, took_ms: int) -> None:
        if not any(isinstance(one, Later | RetryIn) for one in members_of(error)):
            self._note_unsettled(Raised(error, [step_id], False, None, took_ms))

    def final(self, error: Exception, step_ids: Sequence[str] = ()) -> Exception:
        """Returns it. Another attempt would only raise it again, from those steps if any."""
        self._all.append(Raised(error, step_ids))
        return error

    def raised_again(self, step: Step) -> Exception:
        stored = codec.decode(step.value)
        error = rebuilding.rebuild(stored)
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
            "raised": [name_in(one.step_ids[0]) for one in unsaved[:_MAX_NAMED]],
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
                found += one.exceptions if isinstance(one, BaseExceptionGroup) else ()
                found += [one.__cause__] if one.__cause__ else []
        return [raised for raised in self._all if id(raised.error) in seen]


def _has_caught(raised: Raised) -> bool:
    """Whether the caller comes after the code that the exception was raised in."""
    own, other = current_coroutine(), raised.coroutine
    if own is None:
        return is_the_handlers_flow()  # a thread of a pool runs unrelated calls, one after another
    if own is other or other is None:
        return True
    was_awaited = other.done() and not getattr(other, "_log_traceback", False)
    return was_awaited and (is_the_handlers_flow() or own not in raised.neighbours)
