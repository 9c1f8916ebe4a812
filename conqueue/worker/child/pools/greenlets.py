"""Handlers that block, each in a greenlet. The child was patched before it imported anything.

All of it runs on the main thread, where the concurrent runner calls it from the main greenlet.
"""

import os
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import gevent
import greenlet

from conqueue.worker.child.pools.base import BEAT_SECONDS, Finish, Pulse, Run


class Greenlets:
    def __init__(self, finish: Finish, ring: Callable[[], None]) -> None:
        self._finish = finish
        self._ring = ring
        self._in_handler: dict[gevent.Greenlet, Run] = {}
        self._pulse = Pulse()
        self._beating = gevent.spawn(self._beat)
        greenlet.settrace(_keep_event_loops_apart)
        os.fork = partial(_fork_alone, os.fork)

    def start(self, runs: list[Run]) -> None:
        for run in runs:
            gevent.spawn_raw(run.context.run, self._attempt, run)
        gevent.sleep(0)

    def stop(self, run: Run) -> bool:
        gevent.get_hub().loop.run_callback(self._throw, run)
        return True

    def blocker(self) -> Run | None:
        """Whoever asks is running, so nothing blocks now."""
        return None

    def catch_up(self) -> None:
        self._pulse.beat(self._in_handler.values())

    def holder_of_this_thread(self) -> Run | None:
        """In a signal handler: the run that the signal has interrupted."""
        return self._in_handler.get(gevent.getcurrent())

    def close(self) -> None:
        self._beating.kill(block=False)

    def _attempt(self, run: Run) -> None:
        me = gevent.getcurrent()
        value, error = None, run.stop_reason
        try:
            try:
                self._in_handler[me] = run
                if error is None:
                    value, error = run.run_blocking()
            finally:
                del self._in_handler[me]
        except BaseException as late:  # a signal handler raised just outside the task's own code
            self._in_handler.pop(me, None)
            error = late
        self._finish(run, value, error)
        self._ring()

    def _throw(self, run: Run) -> None:
        for runner, own in list(self._in_handler.items()):
            if own is run:
                runner.throw(run.stop_reason)

    def _beat(self) -> None:
        while True:
            self.catch_up()
            gevent.sleep(BEAT_SECONDS)


def _fork_alone(fork: Callable[[], int]) -> int:
    """A fork copies every greenlet. Without their loop, the copies of other tasks never wake."""
    if not (pid := fork()):
        gevent.get_hub().loop.destroy()
        gevent.hub.set_loop(None)
        gevent.hub.set_hub(None)
    return pid


def _keep_event_loops_apart(_: str, switch: tuple[Any, Any]) -> None:
    """asyncio notes its running loop by thread, and all greenlets share one.

    Other handlers would seem to run in a coroutine, where Django's ORM and asyncio.run refuse to.
    """
    if hasattr(asyncio := sys.modules.get("asyncio"), "_set_running_loop") and asyncio:
        origin, target = switch
        origin.running_loop = asyncio._get_running_loop()
        asyncio._set_running_loop(getattr(target, "running_loop", None))
