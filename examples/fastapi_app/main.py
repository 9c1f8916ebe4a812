"""Orders reports, shows how far they have come, and mounts the dashboard at /tasks."""

from pathlib import Path

from fastapi import FastAPI, HTTPException
from fastapi.responses import FileResponse
from pydantic import BaseModel
from reports import Order, Report, app, write_report

from conqueue import TaskNotFound

site = FastAPI()
site.mount("/tasks", app.web())


class State(BaseModel):
    status: str
    done: float
    report: Report | None


@site.get("/")
async def page() -> FileResponse:
    return FileResponse(Path(__file__).with_name("index.html"))


@site.post("/reports", status_code=202)
async def order_report(order: Order) -> dict[str, str]:
    return {"id": (await write_report.aenqueue(order)).id}


@site.get("/reports/{task_id}")
async def report_state(task_id: str) -> State:
    task = app.async_client().handle(task_id)
    try:
        info = await task.info()
    except TaskNotFound:
        raise HTTPException(404) from None
    if info.queue != write_report.queue:
        raise HTTPException(404)
    return State(
        status=info.status,
        done=info.progress.done / info.progress.total if info.progress else 0,
        report=await task.result() if info.status == "succeeded" else None,
    )
