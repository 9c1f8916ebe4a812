"""Runs the task_ended hooks.

Redis keeps each ending as a task in a hidden queue: see store/lua/pieces/endings.lua. This file has
the handler of those queues, and decides how much of a child they may use.
"""

import logging
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any, cast

from conqueue.lib import codec, layout
from conqueue.lib.exceptions import ConqueueError
from conqueue.lib.outcomes import Report
from conqueue.lib.registry import Definition, Registry
from conqueue.lib.running import running
from conqueue.store.redis.claiming import Batch
from conqueue.store.redis.reading import read_ending

_POLICY = {"retries": sys.maxsize, "backoff": (1, 60), "timeout": 10, "result_ttl": 0}
# How far ahead of its half of the time a serial child may run on endings.
_CREDIT_SECONDS = 1

_log = logging.getLogger("conqueue")


class HookFailed(ConqueueError):
    """Wraps a hook's error, so that not even GiveUp or Later can steer its ending."""


def handlers(registry: Registry, queues: Sequence[str], max_bytes: int) -> dict[str, Definition]:
    """By hidden queue. There are none unless the app has such a hook."""
    if not registry.hooks["task_ended"]:
        return {}
    definition = Definition(partial(_run_hooks, registry, max_bytes), "", _POLICY)
    return {queue + layout.ENDINGS_SUFFIX: definition for queue in queues}


def raise_unless_run(report: Report) -> None:
    """For `drain`, which would otherwise try a broken hook for ever."""
    for outcome in report.outcomes:
        if outcome.verb != "succeed":
            error = codec.decode(outcome.body or b"{}")
            raise ConqueueError(
                f"drain() could not run the task_ended hooks.\n{error.get('traceback', '')}"
            )


def _run_hooks(registry: Registry, max_bytes: int, ending: Mapping[str, str]) -> None:
    """A hook that raises does not keep the others from running, but all of them run again."""
    info, failure = read_ending(ending, max_bytes), None
    for hook in registry.hooks["task_ended"]:
        try:
            with ExitStack() as stack:
                # current_task() would give the ending, which is no task of the user's.
                stack.callback(running.reset, running.set(cast(Any, None)))
                for around in registry.around_hooks:
                    stack.enter_context(around())
                hook(info)
        except Exception as error:
            if failure:
                _log.exception("Another task_ended hook failed for task %s", info.id)
            failure = failure or error
    if failure:
        message = f"A task_ended hook failed for task {info.id} ({info.status}) in {info.queue}."
        raise HookFailed(message) from failure


class Share:
    """Endings go ahead of tasks, for up to half of a child. So neither can starve the other.

    That is half of a serial child's time, and it gives them more while no task is ready. It is
    half of a concurrent child's slots, since a hook that hangs would keep its slot.
    """

    def __init__(self, concurrency: int) -> None:
        self._slots = concurrency // 2
        self._held: dict[tuple[int, int], int] = {}  # by shard and claim
        self._claimed_at = self._first_again_at = 0.0

    @property
    def room(self) -> int | None:
        """How many more endings the child may take, if there is a limit."""
        return self._slots - sum(self._held.values()) if self._slots else None

    def order(self, roster: str, others: Sequence[str]) -> Sequence[str]:
        if self._slots:
            return [roster, *others] if self.room else others
        return [roster, *others] if time.monotonic() >= self._first_again_at else [*others, roster]

    def note_claim(self, batch: Batch) -> None:
        self._held[batch.shard, batch.claim] = len(batch.entries)
        self._claimed_at = time.monotonic()

    def note_report(self, report: Report) -> None:
        if held := self._held.pop((report.shard, report.claim), 0):
            if left := held - len(report.results) - len(report.outcomes):
                self._held[report.shard, report.claim] = left
            now = time.monotonic()
            seconds = now - self._claimed_at
            # What they took while no task was ready is not held against them for long.
            start = min(self._first_again_at, self._claimed_at + _CREDIT_SECONDS)
            self._first_again_at = max(start, self._claimed_at - _CREDIT_SECONDS) + 2 * seconds
