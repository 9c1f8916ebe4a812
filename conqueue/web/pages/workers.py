"""The living workers, and what each of their children runs."""

from fastapi import APIRouter, Request, Response

from conqueue.web.injected import TheClient
from conqueue.web.pages.asking import previews
from conqueue.web.rendering import render

router = APIRouter()
_CLAIMS_OF_A_CHILD, _MAX_NAMED = 5, 1000


@router.get("/workers")
def workers(request: Request, client: TheClient) -> Response:
    found = client.workers()
    oldest = {
        (worker.id, child.pid): sorted(child.running, key=lambda held: -held.seconds)[
            :_CLAIMS_OF_A_CHILD
        ]
        for worker in found
        for child in worker.children
    }
    firsts = [held.task_ids[0] for claims in oldest.values() for held in claims]
    tasks = previews(client, firsts[:_MAX_NAMED])
    return render(request, "workers", workers=found, oldest=oldest, tasks=tasks)
