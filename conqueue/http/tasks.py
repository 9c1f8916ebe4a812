"""The two task functions: the request, and its callback."""

import asyncio
import time
from functools import cached_property
from typing import Any

from conqueue.client.client import Client
from conqueue.http.sending import Answer, Sender
from conqueue.lib import http_tasks
from conqueue.lib.exceptions import GiveUp, RetryIn, StoreError, TaskFailed
from conqueue.lib.http_tasks import retry_after_seconds
from conqueue.lib.registry import Definition
from conqueue.lib.settings import Settings
from conqueue.lib.typed.signature import Signature
from conqueue.worker.child.current import CurrentTask, current_task

# While the store is away, the answer is held this long before the request counts as failed.
_HOLD_SECONDS = 60
_HOOK_HOLD_SECONDS = 5  # a hook has only HOOK_SECONDS
_EXPIRED = "TaskExpired: The task expired before it could start."
_UNCLEAR_REDIRECT = (
    " That does not say whether the work was done, and may lead to a login page. Have the route "
    "answer 2xx or 303 once it is done, or 307 or 308 if it has moved."
)
_NO_ANSWER = {"status": 0, "headers": {}, "body": "", "body_encoding": "utf-8"}


class HttpError(GiveUp):
    """An answer that another try would not change."""

    answer: Answer


class HttpUnavailable(RetryIn):
    """An answer that asks for another try."""

    answer: Answer


class HttpTasks:
    def __init__(self, settings: Settings, client: Client) -> None:
        self._settings = settings
        self._client = client

    def definitions(self) -> dict[str, Definition]:
        functions = {
            http_tasks.REQUEST: self.request,
            http_tasks.CALLBACK: self.callback,
            http_tasks.ENDED: self.ended,
        }
        return {
            name: Definition(function, http_tasks.QUEUE, signature=Signature(function))  # type: ignore[arg-type]
            for name, function in functions.items()
        }

    async def request(self, url: str, params: Any = None, callback: str | None = None) -> Any:
        me, fields = current_task(), _echo({"url": url, "params": params, "callback": callback})
        if callback:
            self._sender.check(callback)  # before doing work that could not be reported
        answer = await self._post(url, fields, as_form=isinstance(params, str))
        if callback:
            await asyncio.to_thread(
                self._add_callback, me.id, me.data, answer.as_fields(), _HOLD_SECONDS
            )
        return answer.as_fields()

    async def callback(self, url: str, fields: dict[str, Any], as_form: bool) -> int:
        return (await self._post(url, fields, as_form=as_form)).status

    def ended(self, task: str, status: str, request: Any, cause: str | None = None) -> None:
        """The store adds this for a request that was cancelled, expired or could not start."""
        ending = "TaskCancelled: The task was cancelled." if status == "cancelled" else _EXPIRED
        if _request_of(request).get("callback"):
            self._add_callback(task, request, {**_NO_ANSWER, "error": cause or ending}, 0)

    def on_failure(self, task: CurrentTask, error: BaseException) -> None:
        """A task_failed hook, so that crashes and timeouts reach the callback too."""
        if task.type == http_tasks.REQUEST and _request_of(task.data).get("callback"):
            answer = error.answer if isinstance(error, HttpError | HttpUnavailable) else None
            fields = answer.as_fields() if answer else _NO_ANSWER
            last = error.error if isinstance(error, TaskFailed) else None
            why = str(last) if last else f"{type(error).__name__}: {error}"
            self._add_callback(task.id, task.data, {**fields, "error": why}, _HOOK_HOLD_SECONDS)

    @cached_property
    def _sender(self) -> Sender:
        return Sender(self._settings.http, max_idle=self._settings.concurrency + 10)

    async def _post(self, url: str, fields: dict[str, Any], *, as_form: bool) -> Answer:
        answer = await self._sender.post(url, fields, as_form=as_form, task_id=current_task().id)
        if 200 <= answer.status < 300:
            return answer
        message = f"The answer's status is {answer.status}."
        if answer.status == 302:
            message += _UNCLEAR_REDIRECT
        error: HttpError | HttpUnavailable = HttpError(message)
        if answer.status in (408, 429) or answer.status >= 500:
            wait = retry_after_seconds(answer.headers.get("retry-after"))
            error = HttpUnavailable(wait or 0, message)
        error.answer = answer
        raise error

    def _add_callback(
        self, task_id: str, data: Any, answer: dict[str, Any], patience: float
    ) -> None:
        request = _request_of(data)
        url, host = http_tasks.read_url("callback", request["callback"])
        fields = {"task": task_id, "request": _echo(request), "error": None, **answer}
        params = {"url": url, "fields": fields, "as_form": isinstance(request.get("params"), str)}
        deadline = time.monotonic() + patience
        while True:
            try:
                call = {"type": http_tasks.CALLBACK, "params": params}
                self._client.add_call(
                    current_task().queue, call, limited=False, key=host, transaction=False
                )
                return
            except StoreError:
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.5)


def _request_of(data: Any) -> dict[str, Any]:
    return dict(data.get("params") or {})


def _echo(request: dict[str, Any]) -> dict[str, Any]:
    """Neither host may learn the other's password."""
    urls = {
        name: request[name] for name in ("url", "callback") if isinstance(request.get(name), str)
    }
    return request | {name: http_tasks.without_login(url) for name, url in urls.items()}
