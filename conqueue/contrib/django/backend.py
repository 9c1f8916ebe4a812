"""What Django calls: adding tasks, reading results, and system checks."""

import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from django.apps import apps
from django.core import checks
from django.tasks import Task, TaskResult, TaskResultStatus
from django.tasks.backends.base import BaseTaskBackend
from django.tasks.exceptions import TaskResultDoesNotExist
from django.tasks.signals import task_enqueued
from django.utils import timezone
from django.utils.json import normalize_json

from conqueue import ConfigError, Conqueue, ConqueueError, TaskNotFound
from conqueue.contrib.django.finding import find_task
from conqueue.contrib.django.results import RUN_AFTER, to_result
from conqueue.contrib.django.running import teach_to_run
from conqueue.lib import codec

_POLICY = ("retries", "backoff", "timeout", "result_ttl")


@dataclass(frozen=True, slots=True, kw_only=True)
class ConqueueTask(Task):
    """From Django 6.1 on, `@task` passes these on."""

    retries: int | None = None
    backoff: tuple[float, float] | None = None
    timeout: float | None = None
    result_ttl: float | None = None


class Backend(BaseTaskBackend):
    task_class = ConqueueTask
    supports_defer = True
    supports_async_task = True
    supports_get_result = True

    # Django makes a backend for each thread. They share an app, and so its connections and hooks.
    _apps: ClassVar[dict[str, tuple[object, Conqueue]]] = {}
    _making = threading.Lock()

    def __init__(self, alias: str, params: Mapping[str, Any]) -> None:
        super().__init__(alias, params)
        self.queue_order = list(params.get("QUEUES") or ["default"])
        self._app: Conqueue | None = None

    @property
    def app(self) -> Conqueue:
        """For the client, the hooks and the dashboard. Raises ConfigError if OPTIONS are wrong."""
        if self._app is None:
            with self._making:
                if self._apps.get(self.alias, (None,))[0] != self.options:
                    self._apps[self.alias] = (self.options, self._make_app())
                self._app = self._apps[self.alias][1]
        return self._app

    def enqueue(self, task: Task, args: Sequence[Any], kwargs: Mapping[str, Any]) -> TaskResult:
        self.validate_task(task)
        codec.check_fits((args, kwargs), self.app.settings.max_payload_bytes, "call")
        args, kwargs, at = normalize_json(args), normalize_json(kwargs), task.run_after
        options: dict[str, Any] = {name: getattr(task, name, None) for name in _POLICY}
        if at is not None:
            options["at"] = timezone.make_aware(at) if timezone.is_naive(at) else at
            options["meta"] = {RUN_AFTER: at.isoformat()}
        call = {"type": task.module_path, "args": args, "params": kwargs}
        added = self.app.client().add_call(task.queue_name, call, keep_payload=True, **options)
        result = TaskResult(
            task=task,
            id=added.id,
            status=TaskResultStatus.READY,
            enqueued_at=timezone.now(),
            started_at=None,
            last_attempted_at=None,
            finished_at=None,
            args=args,
            kwargs=kwargs,
            backend=self.alias,
            errors=[],
            worker_ids=[],
        )
        task_enqueued.send(type(self), task_result=result)
        return result

    def get_result(self, result_id: str) -> TaskResult:
        try:
            info = self.app.client().handle(result_id).info()
        except TaskNotFound:
            raise TaskResultDoesNotExist(result_id) from None
        if (task := find_task(info.type or "", self.app.settings.task_modules)) is None:
            raise TaskResultDoesNotExist(f"{result_id} is not a task of this project.")
        return to_result(task, info, self.alias)

    def check(self, **kwargs: Any) -> list[checks.CheckMessage]:
        problems = []
        if not apps.is_installed("conqueue.contrib.django"):
            hint = 'Add "conqueue.contrib.django" to INSTALLED_APPS.'
            message = "There is no conqueue_worker command to run this backend's tasks."
            problems.append(checks.Error(message, hint=hint, id="conqueue.E001"))
        try:
            for queue in self.queue_order:
                self.app.client().queue(queue)
        except ConqueueError as error:
            problems.append(checks.Error(str(error), id="conqueue.E002"))
        return problems

    def _make_app(self) -> Conqueue:
        try:
            app = Conqueue()
            # Django's users expect no retries unless they ask for them.
            app.reconfigure(**{"RETRY_BEHAVIOUR": (False, 0), **self.options})
        except ConfigError as error:
            raise ConfigError(f"In TASKS[{self.alias!r}]['OPTIONS']: {error}") from None
        teach_to_run(app, type(self), self.alias)
        return app
