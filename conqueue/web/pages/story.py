"""What has happened to a task, in sentences that can be passed on to whoever asks."""

from collections.abc import Iterator
from datetime import datetime

from conqueue import TaskError, TaskInfo
from conqueue.lib.text import counted, duration, without_passwords

_ENDS = {
    "succeeded": "It succeeded",
    "failed": "It failed for good",
    "cancelled": "It was cancelled",
    "expired": "It expired",
}


def tell(task: TaskInfo) -> list[tuple[datetime, str]]:
    return sorted(_events(task), key=lambda event: event[0])


def _events(task: TaskInfo) -> Iterator[tuple[datetime, str]]:
    yield task.added_at, f"It was added to {task.queue}."
    if task.first_started_at:
        yield task.first_started_at, "It started."
    restart = task.started_at if task.started_at != task.first_started_at else None
    told = 0
    for error in task.errors:
        if restart and error.attempt >= task.attempts:
            yield restart, _started_again(task)
            restart = None
        yield error.at, _failed(error, error.attempt - told - 1 if told else 0)
        told = error.attempt
    if restart:
        yield restart, _started_again(task)
    if task.ended_at:
        took = duration(max(0, (task.ended_at - task.added_at).total_seconds()))
        yield task.ended_at, f"{_ENDS[task.status]}, {took} after it was added."
    elif task.due_at and task.status == "waiting" and task.attempts:
        yield task.due_at, "Its wait ends, unless something ends it sooner."
    elif task.due_at and task.status in ("scheduled", "waiting"):
        yield task.due_at, f"It is due to {'be tried again' if task.attempts else 'start'}."


def _started_again(task: TaskInfo) -> str:
    """A durable task starts anew after each of its waits, within one attempt."""
    if task.steps or task.attempts <= 1:
        return "It last went on."
    return f"Attempt {task.attempts} started."


def _failed(error: TaskError, untold: int) -> str:
    text = without_passwords(str(error)).partition("\n")[0][:300]
    if not error.attempt:
        return f"It could not run: {text}"
    before = f", after {counted(untold, 'other')}" if untold > 0 else ""
    return f"Attempt {error.attempt} failed{before}: {text}"
