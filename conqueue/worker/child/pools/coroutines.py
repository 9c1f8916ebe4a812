"""`async def` handlers, sharing one event loop on a thread of its own.

The concurrent runner calls the public methods on the main thread. The rest run on the loop's.
"""

import asyncio
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from typing import Any
from weakref import WeakKeyDictionary

from conqueue.lib.loops import SharedLoop
from conqueue.worker.child import calling
from conqueue.worker.child.pools.base import BEAT_SECONDS, Finish, Pulse, Run

_run: ContextVar[Run | None] = ContextVar("conqueue.run", default=None)


class Coroutines:
    def __init__(self, finish: Finish, ring: Callable[[], None]) -> None:
        self._finish = finish
        self._ring = ring
        self._ring_is_due = False
        self._tasks: dict[Run, asyncio.Task[None]] = {}
        self._begun: set[Run] = set()
        self._subtasks: WeakKeyDictionary[asyncio.Task[Any], Run | None] = WeakKeyDictionary()
        self._pulse = Pulse()
        self._closing = False
        self.error: Exception | None = None  # with which the loop has stopped
        self._loop = asyncio.new_event_loop()
        self._loop.set_task_factory(self._make_subtask)
        self._loop.call_soon(self._beat)
        thread = threading.Thread(target=self._turn, name="conqueue-loop", daemon=True)
        thread.start()
        self.loop = SharedLoop(self._loop, thread)

    def start(self, runs: list[Run]) -> None:
        self._loop.call_soon_threadsafe(self._create_tasks, runs)

    def stop(self, run: Run) -> bool:
        self._loop.call_soon_threadsafe(self._cancel, run)
        return True

    def blocker(self) -> Run | None:
        task = asyncio.current_task(self._loop) if self._pulse.stalled else None
        if task is None:
            return None
        owners = (run for run, own in self._tasks.copy().items() if own is task)
        return next(owners, None) or self._subtasks.get(task)

    def close(self) -> None:
        self._closing = True
        self._loop.call_soon_threadsafe(self._loop.stop)

    def _turn(self) -> None:
        asyncio.set_event_loop(self._loop)
        try:
            while not self._closing:
                # asyncio lets these out of the loop. The task that raised one has it too.
                with suppress(SystemExit, KeyboardInterrupt):
                    self._loop.run_forever()
            self._loop.close()
        except Exception as error:  # such as when a handler has closed its descriptors
            self.error = error
            self._ring()

    def _create_tasks(self, runs: list[Run]) -> None:
        for run in runs:
            self._tasks[run] = asyncio.Task(self._attempt(run), context=run.context)

    async def _attempt(self, run: Run) -> None:
        _run.set(run)
        self._begun.add(run)
        value, error = None, run.attempt.stop_reason
        try:
            if error is None:
                if run.attempt.recipe.name:
                    run.began_ns = time.monotonic_ns()
                value = await calling.run_async(run.attempt)
        except asyncio.CancelledError as cancelled:  # in a hook
            error = (run.stop_reason or cancelled).with_traceback(cancelled.__traceback__)
        except BaseException as raised:
            error = raised
        self._begun.remove(run)
        del self._tasks[run]
        self._finish(run, value, error)
        # Once for all that end in this turn of the loop: ringing lets go of the GIL.
        if not self._ring_is_due:
            self._ring_is_due = True
            self._loop.call_soon(self._ring_now)

    def _ring_now(self) -> None:
        self._ring_is_due = False
        self._ring()

    def _cancel(self, run: Run) -> None:
        # One that is cancelled before its first step would never reach its `try`.
        if run in self._begun:
            self._tasks[run].cancel()

    def _make_subtask(self, loop: asyncio.AbstractEventLoop, coro: Any, **options: Any) -> Any:
        task = asyncio.Task(coro, loop=loop, **options)
        self._subtasks[task] = _run.get()
        return task

    def _beat(self) -> None:
        self._pulse.beat(self._tasks)
        self._loop.call_later(BEAT_SECONDS, self._beat)
