"""The arguments that FastAPI passes to a route."""

from typing import Annotated, Any

from fastapi import Depends, Request

from conqueue import Client, QueueStats
from conqueue.web.inputs import read_fields


def get_client(request: Request) -> Client:
    client: Client = request.app.state.client
    return client


def get_stats(request: Request) -> list[QueueStats]:
    stats: list[QueueStats] = request.app.state.queues.stats()
    return stats


AllStats = Annotated[list[QueueStats], Depends(get_stats)]
TheClient = Annotated[Client, Depends(get_client)]
Fields = Annotated[dict[str, Any], Depends(read_fields)]
