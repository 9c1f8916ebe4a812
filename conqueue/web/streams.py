"""A task's stream, as server-sent events."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any

import anyio
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse
from starlette.types import Receive, Scope, Send

from conqueue import StoreError, Task, TaskNotFound
from conqueue.client.awaited import AsyncTask
from conqueue.lib import codec
from conqueue.lib.records import ENDED
from conqueue.store.parts import require
from conqueue.web.sessions import Session, Sessions

_QUIET_SECONDS = 15  # proxies drop a connection that stays silent for longer
_SESSION_CHECK_SECONDS = 2
_EVENTS = "text/event-stream"
_AWAY = b": the store is away\n\n"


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
    return _WhileLoggedIn(events, media_type=_EVENTS, headers=unbuffered)


def is_asked_for(request: Request) -> bool:
    return _EVENTS in request.headers.get("accept", "") or "last-event-id" in request.headers


def ask_to_reconnect() -> Response:
    """For an outage: a stream that ends at once."""
    return Response(_AWAY, media_type=_EVENTS)


class _WhileLoggedIn(StreamingResponse):
    """It ends with the session that opened it, if one did. The reconnect is then refused."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._request = Request(scope)
        await super().__call__(scope, receive, send)

    async def stream_response(self, send: Send) -> None:
        if not (session := getattr(self._request.state, "conqueue_session", None)):
            return await super().stream_response(send)
        with anyio.CancelScope() as sending:
            watching = asyncio.create_task(_outlast(self._request.app.state.sessions, session))
            watching.add_done_callback(lambda _: sending.cancel())
            try:
                return await super().stream_response(send)
            finally:
                watching.cancel()
        return await send({"type": "http.response.body"})


async def _outlast(sessions: Sessions, session: Session) -> None:
    while True:
        await asyncio.sleep(_SESSION_CHECK_SECONDS)
        with suppress(StoreError):  # the stream itself reports an outage
            if not await run_in_threadpool(sessions.first_live, [session]):
                return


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
            yield _AWAY
            await asyncio.sleep(1)
