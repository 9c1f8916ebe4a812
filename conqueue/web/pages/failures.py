"""Failed tasks by their cause, and the errors that are still being retried."""

from collections.abc import Iterable, Sequence
from operator import attrgetter

from fastapi import APIRouter, Request, Response

from conqueue import Client, FailureGroup, QueueStats
from conqueue.web.injected import TheClient, get_stats
from conqueue.web.pages.asking import has, now, previews
from conqueue.web.rendering import render

router = APIRouter()
_MAX_GROUPS = 100


@router.get("/failures")
def failures(request: Request, client: TheClient) -> Response:
    until, queues = now(client), get_stats(request)
    failing = [(one, groups_of(client, [one], _MAX_GROUPS)) for one in queues if one.failed]
    retried = retried_errors(client, queues, _MAX_GROUPS)
    return render(request, "failures", failing=failing, retried=retried, until=until)


def groups_of(client: Client, queues: Sequence[QueueStats], most: int) -> list[FailureGroup]:
    failing = [one.name for one in queues if one.failed and has(client, "insight")]
    return _steady(group for name in failing for group in client.queue(name).failures(most))


def retried_errors(
    client: Client, queues: Sequence[QueueStats], most: int
) -> list[tuple[FailureGroup, bool]]:
    """Each with whether its latest task is still kept."""
    names = [one.name for one in queues if has(client, "insight")]
    groups = _steady(one for name in names for one in client.queue(name).retried_errors())[:most]
    kept = previews(client, (group.last_task_id for group in groups))
    return [(group, group.last_task_id in kept) for group in groups]


def _steady(groups: Iterable[FailureGroup]) -> list[FailureGroup]:
    """The newest kind first. Unlike the store's order, this holds while tasks keep failing."""
    return sorted(groups, key=attrgetter("first_at", "id"), reverse=True)
