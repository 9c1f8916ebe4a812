"""Turns a function's `enqueue` into a step.

So a child is checked, encoded and seen by the around_add hooks as any task is, whichever library's
function it has. Only the last part of the add, its call to the store, is taken over.
"""

from collections.abc import Mapping, Sequence
from contextvars import copy_context
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from conqueue.lib import codec
from conqueue.lib.exceptions import StepError, group_refusal
from conqueue.lib.options import Options
from conqueue.lib.records import ENDED
from conqueue.lib.running import spawning
from conqueue.lib.steps import Step, name_in
from conqueue.store.contract import Added, Adder, Store
from conqueue.worker.child.durable.caught import Exceptions
from conqueue.worker.child.durable.progress import Progress

if TYPE_CHECKING:
    from conqueue.worker.child.current import CurrentTask

_REFUSED = {
    "debounce_ms": "debounce",
    "unique": "unique",
    "group_unique": "unique",
    "own_id": "task_id",
}
_MAX_LINEAGE = 100


class Spawn(Adder):
    def __init__(
        self, task: "CurrentTask", progress: Progress, exceptions: Exceptions, step_id: str
    ) -> None:
        self._task, self._progress, self._exceptions = task, progress, exceptions
        self._step_id = step_id

    def run(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Step:
        (context := copy_context()).run(spawning.set, self._take_over)
        if hasattr(function, "enqueue"):
            context.run(function.enqueue, *args, **kwargs)
        else:
            context.run(self._task._workload.client.enqueue, function, args, kwargs)
        if not (step := self._progress.ended(self._step_id)):
            raise self._refusal(f"{function!r:.200} did not add its task to conqueue")
        return step

    def new_ids(self, count: int, options: Options | None) -> list[str]:
        seed = f"{self._progress.seed_of(self._step_id)}\n{self._progress.history.respawns}"
        return [self._progress.store.child_id(seed, options)]

    def add(
        self,
        queue: str,
        kind: int,
        payloads: Sequence[bytes],
        options: Options | None,
        ids: Sequence[str] = (),
    ) -> Added:
        options = self._checked(queue, options or Options())
        step = Step(self._step_id, "waiting", child=self.new_ids(1, options)[0])
        self._progress.spawn(step, queue, kind, payloads[0], options)
        return Added([str(step.child)], [True], 0)

    def _take_over(self, store: Store, given: Mapping[str, Any]) -> Adder:
        spawning.set(None)  # a hook may add tasks of its own
        if given.get("transaction") not in (None, False):
            raise self._refusal("it has transaction=, and a child is added with its step")
        own = self._task._workload.store
        if (store.title, store.settings.prefix) != (own.title, own.settings.prefix):
            raise self._refusal("its function belongs to an app with another store")
        return self

    def _checked(self, queue: str, options: Options) -> Options:
        for name in filter(options.fields.__contains__, _REFUSED):
            raise self._refusal(f"it has {_REFUSED[name]}=, and a child is one parent's alone")
        if {self._task.id, self._task._details.member_of} & {*options.parents}:
            raise self._refusal(
                "it depends on this task's end, which a join would wait for; use enqueue"
            )
        held = self._ordered_keys()
        if [queue, options.fields.get("key")] in held:
            raise self._refusal(
                f"it would wait for ever behind an ancestor, which holds the ordered key "
                f"{options.fields['key']!r} of the queue {queue}"
            )
        if group := options.fields.get("member_of"):
            stats = self._task._workload.store.count_group(group)
            if stats is None or stats.status in ENDED:
                raise group_refusal(group, stats.status if stats else "unknown")
        lineage = {"lineage": codec.dump(held[-_MAX_LINEAGE:]).decode()} if held else {}
        return replace(options, fields=options.fields | lineage)

    def _ordered_keys(self) -> list[list[str | None]]:
        """The queue and the key of this task and of its ancestors, where the queue is ordered."""
        task = self._task
        held: list[list[str | None]] = codec.decode(task._details.lineage or "[]")
        own = task._workload.settings.queues.get(task.queue)
        return (
            [*held, [task.queue, task.key]]
            if task.key and own and own.limits.get("ordered")
            else held
        )

    def _refusal(self, reason: str) -> Exception:
        error = StepError(f"spawn({name_in(self._step_id)!r}) is refused, because {reason}.")
        return self._exceptions.final(error)
