"""Takes orders and approvals, streams an order's progress, and mounts the dashboard at /tasks."""

import asyncio
import json
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Annotated, Any
from uuid import UUID

from fastapi import Body, FastAPI, Header, Request
from fastapi.responses import FileResponse, JSONResponse, StreamingResponse
from orders import Order, app, fulfil

from conqueue import AsyncTask, StoreError, TaskEnded, TaskNotFound

QUIET_SECONDS = 2

site = FastAPI()
site.mount("/tasks", app.web())


@site.get("/")
async def page() -> FileResponse:
    return FileResponse(Path(__file__).with_name("index.html"))


@site.put("/orders/{order_id}", status_code=204)
async def place(order_id: UUID, order: Order) -> None:
    """The browser picks the id, so it can send an order again without placing a second."""
    await fulfil.options(task_id=f"order-{order_id}").aenqueue(order)


@site.put("/orders/{order_id}/approval", status_code=204)
async def decide(order_id: UUID, is_approved: Annotated[bool, Body()]) -> None:
    """The first decision counts, because later ones have the same message id."""
    await task_of(order_id).send("approval", is_approved, id="decision")


@site.get("/orders/{order_id}/events")
async def follow(
    order_id: UUID, last_event_id: Annotated[int, Header(ge=0)] = 0
) -> StreamingResponse:
    stream = events(task_of(order_id), after=last_event_id)
    headers = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}
    return StreamingResponse(stream, media_type="text/event-stream", headers=headers)


@site.exception_handler(StoreError)
@site.exception_handler(TaskEnded)
@site.exception_handler(TaskNotFound)
async def refuse(request: Request, error: Exception) -> JSONResponse:
    if isinstance(error, StoreError):
        # 504 tells the page that the order may be stored all the same.
        return JSONResponse({"detail": "The order store is away."}, 504 if error.unsure else 503)
    return JSONResponse({"detail": "There is no such open order."}, 404)


def task_of(order_id: UUID) -> AsyncTask[Any]:
    """The prefix keeps visitors away from tasks that are not orders."""
    return app.async_client().handle(f"order-{order_id}")


async def events(task: AsyncTask[Any], after: int) -> AsyncIterator[str]:
    """A stream waits out an outage in silence, so ask for the status whenever it is quiet."""
    while True:
        try:
            yield f"event: status\ndata: {await task.status()}\n\n"
            async for event in task.stream(after, timeout=QUIET_SECONDS):
                after = event.offset
                yield f"id: {after}\ndata: {json.dumps(event.data)}\n\n"
            yield f"event: end\ndata: {await task.status()}\n\n"
            return
        except TimeoutError:
            continue
        except StoreError:
            yield "event: status\ndata: away\n\n"
            await asyncio.sleep(1)
        except TaskNotFound:
            yield "event: end\ndata: unknown\n\n"
            return
