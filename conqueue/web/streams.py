"""A task's stream, as server-sent events."""

import asyncio
from collections.abc import AsyncIterator
from typing import Any

from starlette.responses import Response, StreamingResponse

from conqueue import StoreError, Task, TaskNotFound
from conqueue.client.awaited import AsyncTask
from conqueue.lib import codec
from conqueue.lib.records import ENDED
from conqueue.store.parts import require

_QUIET_SECONDS = 15  # proxies drop a connection that stays silent for longer


def respond(task: Task[Any], after: int, *, is_reconnect: bool) -> Response:
    """A browser reconnects whenever a stream ends, and gives up at any status but 200.

    So 204 says that there is no more, and a reconnect gets no error for an outage.
    """
    try:
        require(task._backend.store, "durable")  # once the response has begun, it is too late
        if task.status() in ENDED and not next(task.stream(after), None):
            return Response(status_code=204)
    except StoreError:
        if not is_reconnect:
            raise
    events, unbuffered = _events(AsyncTask(task), after), {"X-Accel-Buffering": "no"}
    return StreamingResponse(events, media_type="text/event-stream", headers=unbuffered)


async def _events(task: AsyncTask[Any], after: int) -> AsyncIterator[bytes]:
    """JSON has no line break, so a user's text cannot start a field of its own."""
    attempt = 1
    while True:
        try:
            async for event in task.stream(after, timeout=_QUIET_SECONDS):
                if event.missed:
                    yield b"event: missed\ndata: %d\n\n" % event.missed
                if event.attempt != attempt:
                    yield b"event: attempt\ndata: %d\n\n" % event.attempt
                after, attempt = event.offset, event.attempt
                yield b"id: %d\ndata: %b\n\n" % (after, codec.dump(event.data))
            return
        except TaskNotFound:
            return  # the reconnect is told so
        except TimeoutError:
            yield b": nothing new\n\n"
        except StoreError:
            yield b": the store is away\n\n"
            await asyncio.sleep(1)
