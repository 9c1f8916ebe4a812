"""One task: what has happened to it, and what it waits for. A group has a page of its own."""

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated

from fastapi import APIRouter, HTTPException, Query, Request, Response

from conqueue import Client, GroupStats, StepInfo, TaskInfo, TaskNotFound
from conqueue.lib import codec, phrasing
from conqueue.lib.payloads import CALL
from conqueue.lib.records import ENDED
from conqueue.web.injected import TheClient
from conqueue.web.pages import story
from conqueue.web.pages.asking import has, previews
from conqueue.web.pages.hold_ups import is_served
from conqueue.web.rendering import render

router = APIRouter()
_STEPS_AT_ONCE, _MAX_MESSAGE_FORMS = 100, 5
_MAX_PARENTS, _PARENTS_AT_ONCE, _PARENTS_SECONDS = 25, 250, 0.15


@dataclass(frozen=True)
class StepRow:
    number: int  # from 1
    step: StepInfo
    forgets: int | None  # saved steps, in a retry from it. None unless it is the first of its name.
    child: TaskInfo | None


@dataclass(frozen=True)
class Parents:
    shown: list[tuple[str, TaskInfo | None]]  # those that hold it up come first
    hidden: int
    unread: int  # of the hidden ones


@router.get("/task")
def task(
    request: Request, client: TheClient, id: str, steps: Annotated[int | None, Query(ge=1)] = None
) -> Response:
    """`steps` is the number of the last step to show."""
    try:
        info = client.handle(id).info()
        if not info.queue:
            return render(request, "group", task=info, stats=client.get_group(info.id).stats())
    except TaskNotFound as error:
        raise HTTPException(
            404, f"{error} A task is kept for its result_ttl once it has finished."
        ) from None
    is_live = info.status not in ENDED
    awaited = (one.name for one in info.steps if (one.kind, one.status) == ("receive", "waiting"))
    return render(
        request,
        "task",
        task=info,
        story=story.tell(info),
        call=_in_words(info),
        is_unserved=is_live and not is_served(info.queue, client.workers()),
        group=_group_of(client, info),
        steps=_step_rows(client, info, steps),
        step_count=len(info.steps) + len(info.failed_steps),
        awaited=[*dict.fromkeys(awaited)][:_MAX_MESSAGE_FORMS] if is_live else [],
        has_stream=_has_stream(client, info),
        parents=_parents(client, [one.id for one in client.handle(info.id).dependencies()]),
    )


def _in_words(task: TaskInfo) -> str | None:
    if task.type and isinstance(task.data, dict):
        return phrasing.of_payload(CALL, codec.dump(task.data))
    return task.type


def _group_of(client: Client, task: TaskInfo) -> GroupStats | None:
    with suppress(TaskNotFound):
        return client.get_group(task.group_id).stats() if task.group_id else None
    return None


def _has_stream(client: Client, task: TaskInfo) -> bool:
    read = has(client, "durable") and client._store.read_stream(task.id, 0)
    return bool(read and read[0])


def _step_rows(client: Client, task: TaskInfo, last: int | None) -> list[StepRow]:
    numbered = [*enumerate([*task.steps, *(_unsaved(task, one) for one in task.failed_steps)], 1)]
    firsts = {step.name: number for number, step in reversed(numbered)}
    forgets = {number: max(0, len(task.steps) - number + 1) for number in firsts.values()}
    shown = numbered[:last][-_STEPS_AT_ONCE:]
    children = previews(client, (step.child_id for _, step in shown))
    return [
        StepRow(number, step, forgets.get(number), children.get(step.child_id or ""))
        for number, step in shown
    ]


def _unsaved(task: TaskInfo, name: str) -> StepInfo:
    """Only the time of its error is known."""
    error = task.errors[-1]
    return StepInfo(
        name=name,
        kind="step",
        status="failed",
        value=None,
        error=str(error),
        child_id=None,
        started_at=error.at,
        due_at=None,
        ended_at=None,
    )


def _parents(client: Client, ids: Sequence[str]) -> Parents:
    """It reads from the end, as the parents that were added last are the likeliest to be left."""
    deadline, unread = time.monotonic() + _PARENTS_SECONDS, len(ids)
    found: dict[str, TaskInfo] = {}
    while unread and time.monotonic() < deadline:
        start = max(0, unread - _PARENTS_AT_ONCE)
        found |= previews(client, ids[start:unread])
        unread = start
    pairs = [(one, found.get(one)) for one in ids[unread:]]
    pairs.sort(key=lambda pair: pair[1] is None or pair[1].status == "succeeded")
    return Parents(pairs[:_MAX_PARENTS], len(ids) - len(pairs[:_MAX_PARENTS]), unread)
