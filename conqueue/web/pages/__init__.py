"""The dashboard's pages. Each has a template of its name, and only reads."""

from fastapi import APIRouter

from conqueue.web.pages import failures, overview, queue, schedules, search, task, workers

router = APIRouter(include_in_schema=False)
for _page in (overview, queue, failures, search, task, workers, schedules):
    router.include_router(_page.router)
