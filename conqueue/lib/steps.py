"""A durable task's saved steps, as the worker and a store exchange them.

A step's id is its scope, a letter for its kind, how often its name has come up before, a space and
its name: "ps0 charge". The scope is "p" until the handler reads its cursor, and "r", for the
cursor's present round, from then on.

Emits outside steps are counted in *series*, and the nth of each is stored once. The handler's own
series is named by its scope, and that of a coroutine or a thread beside it by its last step's id.
While an exception is being handled there is a "!" before either, since a retry may not come there.
"""

from collections.abc import Iterable
from typing import Literal

from msgspec import Struct

from conqueue.lib import codec
from conqueue.lib.records import StepInfo, StepKind, StepStatus, TaskError, moment

MAX_STEPS = 10_000
MAX_STEPS_BYTES = 32 * 1024 * 1024  # of a task's values; of its unread messages; of its stream
MAX_UNREAD = 1000
MAX_EVENTS = 10_000
MAX_NAME_CHARACTERS = 1024

Scope = Literal["p", "r"]
_LETTERS: dict[StepKind, str] = {"step": "s", "sleep": "z", "receive": "m", "spawn": "c"}
_KINDS = {letter: kind for kind, letter in _LETTERS.items()}


class Step(Struct, frozen=True, gc=False):
    """`value` is JSON: what it gives or, for a step that raised, its exception."""

    id: str
    status: StepStatus
    value: bytes = b""
    order: int = 0
    started_ms: int = 0
    ended_ms: int = 0
    due_ms: int | None = None  # of a sleep, or of a receive with a timeout
    child: str | None = None
    error: TaskError | None = None  # the last of a child that failed
    result_error: str | None = None  # why a child's result is not here

    @property
    def name(self) -> str:
        return name_in(self.id)


class History(Struct):
    """What a task has saved so far."""

    steps: dict[str, Step]
    seed: str  # tells it from an earlier task of its id, and changes with retry(from_step=...)
    round: int
    respawns: int  # how many children a retry has had it forget
    emits: dict[str, int]  # by series, how many it has stored


class Wait(Struct, frozen=True):
    """A sleep or a receive that has not ended, or the children that a join still needs."""

    steps: list[Step]
    ends_at_a_failure: bool = False


def step_id(scope: Scope, kind: StepKind, count: int, name: str) -> str:
    return f"{scope}{_LETTERS[kind]}{count} {name}"


def name_in(step_id: str) -> str:
    return step_id.partition(" ")[2]


def kind_in(step_id: str) -> StepKind:
    return _KINDS[step_id[1]]


def in_words(steps: Iterable[Step]) -> str:
    """For `waiting_for`."""
    names = [*dict.fromkeys(step.name for step in steps)]
    return ", ".join(names[:3]) + (f" and {len(names) - 3:,} more" if len(names) > 3 else "")


def describe(step: Step) -> StepInfo:
    value, error = codec.decode(step.value or b"null"), step.result_error
    if step.error:
        error = str(step.error)
    elif step.status == "failed" and value:
        error = f"{value['type']}: {value['message']}".removesuffix(": ")
        value = None
    return StepInfo(
        name=step.name,
        kind=kind_in(step.id),
        status=step.status,
        value=value,
        error=error,
        child_id=step.child,
        started_at=moment(step.started_ms),
        due_at=None if step.due_ms is None else moment(step.due_ms),
        ended_at=moment(step.ended_ms) if step.ended_ms else None,
    )
