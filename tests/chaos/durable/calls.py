"""The durable calls of one run, each with the notes that the audit needs."""

import asyncio
import os
import time
from contextlib import contextmanager, suppress

from conqueue import current_task
from tests.chaos.durable.notes import noting
from tests.chaos.evidence import Act

IN_A_STEP = "in a step"  # an event that may be stored any number of times
MESSAGE = "letter"
_STEP_SECONDS, _ASYNC_STEP_SECONDS = 0.03, 0.4


@contextmanager
def noted(task):
    with noting(task) as note:
        yield NotedCalls(note)


class NotedCalls:
    """A step's function returns a new value each time, so the audit can tell which was saved."""

    def __init__(self, note):
        self.note = note
        self.task = current_task()
        self._receives = 0

    def step(self, name, *, emits=False):
        def work():
            value = self._start(name)
            if emits:
                self.task.emit(IN_A_STEP)
            time.sleep(_STEP_SECONDS)
            return value

        self.note(Act.CALLED, name)
        return self._got(Act.GOT, name, self.task.step(name, work))

    async def astep(self, name, *, emits=False, seconds=_ASYNC_STEP_SECONDS):
        async def work():
            value = self._start(name)
            if emits:
                await self.task.aemit(IN_A_STEP)
            await asyncio.sleep(seconds)
            return value

        self.note(Act.CALLED, name)
        return self._got(Act.GOT, name, await self.task.astep(name, work))

    def receive(self, timeout=None):
        """None if it times out."""
        name, value = self._next_receive(), None
        with suppress(TimeoutError):
            value = self.task.receive(MESSAGE, timeout)
        return self._got(Act.RECEIVED, name, value)

    async def areceive(self, timeout=None):
        name, value = self._next_receive(), None
        with suppress(TimeoutError):
            value = await self.task.areceive(MESSAGE, timeout)
        return self._got(Act.RECEIVED, name, value)

    def spawn(self, name, function):
        child = self.task.spawn(name, function, name)
        self.note(Act.SPAWNED, name, child.id)
        return child

    async def aspawn(self, name, function):
        child = await self.task.aspawn(name, function, name)
        self.note(Act.SPAWNED, name, child.id)
        return child

    def join(self, children):
        """`children` is by name."""
        self._joined(children, self.task.join(children.values()))

    async def ajoin(self, children):
        self._joined(children, await self.task.ajoin(children.values()))

    def emit(self, event):
        self.task.emit(event)
        self.note(Act.EMITTED, event)

    async def aemit(self, event):
        await self.task.aemit(event)
        self.note(Act.EMITTED, event)

    def _start(self, name):
        value = os.urandom(6).hex()
        self.note(Act.STARTED, name, [value, self.task.idempotency_key])
        return value

    def _next_receive(self):
        self._receives += 1
        self.note(Act.CALLED, name := f"{MESSAGE} {self._receives}")
        return name

    def _joined(self, names, results):
        for name, result in zip(names, results, strict=True):
            self.note(Act.JOINED, name, result)

    def _got(self, act, name, value):
        self.note(act, name, value)
        return value
