"""Finds the exception that steers the queue, when a TaskGroup has wrapped it."""

from collections.abc import Iterator

from conqueue.lib.exceptions import (
    GiveUp,
    Later,
    RetryIn,
    TaskCancelled,
    TaskInterrupted,
    TaskTimeout,
)

_STRONGEST_FIRST = (TaskCancelled, TaskTimeout, GiveUp, TaskInterrupted, RetryIn, Later)


def unwrapped(error: BaseException) -> BaseException:
    """Of two waits the longer holds. An ordinary error beside a Later still fails the attempt."""
    if not isinstance(error, BaseExceptionGroup):
        return error
    members = list(_members(error))
    others = [one for one in members if not isinstance(one, _STRONGEST_FIRST)]
    for kind in _STRONGEST_FIRST:
        if found := [one for one in members if isinstance(one, kind)]:
            chosen: BaseException = max(found, key=lambda one: getattr(one, "delay_ms", 0))
            if others and isinstance(chosen, Later):
                return error
            for other in others:
                chosen.add_note(f"Its group also raised {other!r:.500}")
            return chosen
    return error


def _members(group: BaseExceptionGroup[BaseException]) -> Iterator[BaseException]:
    for member in group.exceptions:
        yield from _members(member) if isinstance(member, BaseExceptionGroup) else [member]
