"""Lets an attempt's durable calls in, and unwinds its handler once none of them is running.

Any of the handler's threads and coroutines may call it. A call that must wait does not raise at
once, since asyncio would then cancel the steps beside it, half done. It raises when they have
ended, and from then on the attempt is *leaving*: every call raises the same, and runs nothing.
"""

import copy
import threading
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from functools import partial

from conqueue.lib import loops
from conqueue.lib.exceptions import Suspended, TaskCancelled, TaskInterrupted
from conqueue.lib.steps import Wait

# How long a coroutine's neighbours get to begin their next call, or to cancel its wait.
_TURNS_OF_THE_LOOP = 20
_WAYS_TO_LEAVE = (Suspended, TaskInterrupted, TaskCancelled)

Name = tuple[str, str] | None  # a call's kind, and the name of its step


class NotOver(Exception):
    """A call raises it to have the task wait."""

    def __init__(self, wait: Wait) -> None:
        self.wait = wait


class Gate:
    """`stop_reason` gives the timeout, cancel or interrupt that the attempt has had, if any."""

    def __init__(self, stop_reason: Callable[[], BaseException | None]) -> None:
        self.leaving: BaseException | None = None
        self.waits: list[Wait] = []  # if that is why it is leaving
        self.running = 0
        self.names: set[Name] = set()  # of the calls that run or wait
        self._stop_reason = stop_reason
        self._changed = threading.Condition()
        self._admitted = 0
        self._waiting: dict[NotOver, Wait] = {}
        self._sleepers: list[Callable[[], object]] = []
        self._is_closing = False

    def check(self) -> None:
        if reason := self._stop_reason() or self.leaving:
            raise copy.copy(reason)

    def leave(self, reason: BaseException) -> BaseException:
        """Returns what to raise."""
        self.leaving = self.leaving or reason
        return copy.copy(self.leaving)

    @contextmanager
    def blocking(self, name: Name) -> Iterator[None]:
        self.names.add(name)
        try:
            self._admit()
            try:
                yield
            finally:
                self.release()
        except NotOver as not_over:
            with self._changed, self._listing(not_over):
                self._changed.wait_for(lambda: not self.running)
                raise self._leave_to_wait() from None
        except _WAYS_TO_LEAVE:
            with self._changed:
                self._changed.wait_for(lambda: not self.running or not self._leaves_calmly)
            raise
        finally:
            self.names.discard(name)

    @asynccontextmanager
    async def awaited(self, name: Name) -> AsyncIterator[None]:
        self.names.add(name)
        try:
            self._admit()
            try:
                yield
            finally:
                self.release()
        except NotOver as not_over:
            with self._listing(not_over):
                raise await self._leave_when_quiet() from None
        except _WAYS_TO_LEAVE:
            if self._leaves_calmly:
                await self._until_none_runs()
            raise
        finally:
            self.names.discard(name)

    async def stand_aside(self) -> None:
        """A running call lets all others go on until they are quiet. The task does not leave."""
        self.release()
        try:
            await self._until_quiet(_TURNS_OF_THE_LOOP // 2)
        finally:
            self.hold()
        self.check()

    def hold(self) -> None:
        """Count something as running until its `release`."""
        with self._changed:
            self.running += 1
            self._admitted += 1

    def release(self) -> None:
        with self._changed:
            self.running -= 1
            if self.running:
                return
            self._changed.notify_all()
            sleepers, self._sleepers = self._sleepers, []
        for wake in sleepers:
            with suppress(RuntimeError):  # its loop has closed
                wake()

    def let_calls_end(self) -> None:
        """The handler has ended, perhaps by one step's error, while other steps still run."""
        if self.running and not self._stop_reason():
            loops.finish(self.alet_calls_end())

    async def alet_calls_end(self) -> None:
        self._is_closing = True
        try:
            if not self._stop_reason():
                await self._until_none_runs()
        finally:
            self._is_closing = False

    @property
    def is_open(self) -> bool:
        return not (self.leaving or self._is_closing or self._stop_reason())

    @property
    def _leaves_calmly(self) -> bool:
        return bool(self.leaving) and not self._stop_reason()

    def _admit(self) -> None:
        with self._changed:
            self.check()
            if self._is_closing:
                raise Suspended("The handler has ended.")
            self.hold()

    @contextmanager
    def _listing(self, not_over: NotOver) -> Iterator[None]:
        self._waiting[not_over] = not_over.wait
        try:
            yield
        finally:
            del self._waiting[not_over]

    def _leave_to_wait(self) -> BaseException:
        if self._is_closing:
            return Suspended("The handler has ended.")
        if not self.leaving:
            self.waits = [*self._waiting.values()]
        return self.leave(Suspended("The task waits. Let this exception through."))

    async def _leave_when_quiet(self) -> BaseException:
        import asyncio

        # The handler may never look at this coroutine's end, which asyncio would log as an error.
        if own := asyncio.current_task():
            own.add_done_callback(lambda done: done.cancelled() or done.exception())
        while True:
            admitted = await self._until_quiet(_TURNS_OF_THE_LOOP)
            with self._changed:
                if not self.running and self._admitted == admitted:
                    return self._leave_to_wait()

    async def _until_quiet(self, turns: int) -> int:
        """Returns how many calls had been let in by then."""
        import asyncio

        while True:
            await self._until_none_runs()
            admitted = self._admitted
            for _ in range(turns):
                await asyncio.sleep(0)
            if not self.running and self._admitted == admitted:
                return admitted

    async def _until_none_runs(self) -> None:
        import asyncio

        loop = asyncio.get_running_loop()
        while True:
            with self._changed:
                if not self.running:
                    return
                self._sleepers.append(
                    partial(loop.call_soon_threadsafe, (woken := asyncio.Event()).set)
                )
            await woken.wait()
