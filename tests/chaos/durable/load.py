"""The producer of durable tasks, their messages, and groups.

Each has a *script*: a generator that yields how many seconds to pause. One thread runs them all.
"""

import heapq
import itertools
import math
import random
import threading
import time
from contextlib import suppress
from functools import partial

from conqueue import StoreError, TaskEnded, TaskNotFound
from tests.chaos.durable import handlers
from tests.chaos.durable.calls import MESSAGE
from tests.chaos.durable.handlers import ASYNC_QUEUE, MESSAGES, SOLO_QUEUE, SYNC_QUEUE
from tests.chaos.evidence import Act, Added, Sent

# Between two tasks of a kind: at the full load, and at the least.
_GAP_SECONDS, _LONGEST_GAP_SECONDS = 0.5, 2
# A message comes at once, about when the last one's handler begins to wait again, or well after.
_MESSAGE_GAPS_SECONDS = (0, 0.05, 0.05, 0.15, 1.5)
_RETRY_SECONDS = 0.25
_FINISH_SECONDS = 60


class DurableProducer:
    """`tasks` has all that it tried to add, and `crawls` the names of groups' dependents."""

    def __init__(self, client, seed, scale):
        self.tasks, self.messages, self.crawls = {}, {}, []
        self._client = client
        self._chance = random.Random(seed)
        self._gap = min(_LONGEST_GAP_SECONDS, _GAP_SECONDS / math.sqrt(scale))
        self._scripts, self._turns = [], itertools.count()
        self._done = threading.Event()
        self._give_up_at = math.inf

    def run(self):
        """Until `stop`, and then until every message is sent and every group closed."""
        self._schedule(self._add_steadily(), 0)
        while self._scripts and time.monotonic() < self._give_up_at:
            due, _, script = heapq.heappop(self._scripts)
            time.sleep(max(0, due - time.monotonic()))
            with suppress(StopIteration):
                self._schedule(script, next(script))

    def stop(self):
        self._give_up_at = time.monotonic() + _FINISH_SECONDS
        self._done.set()

    def _schedule(self, script, seconds):
        heapq.heappush(self._scripts, (time.monotonic() + seconds, next(self._turns), script))

    def _add_steadily(self):
        kinds = [
            (self._add, handlers.pipeline, SYNC_QUEUE),
            (self._add, handlers.async_pipeline, ASYNC_QUEUE),
            (self._add, handlers.parent, SYNC_QUEUE),
            (self._add, handlers.parent, SOLO_QUEUE),
            (self._add, handlers.async_parent, ASYNC_QUEUE),
            (self._add, handlers.loop, SYNC_QUEUE),
            (self._add, handlers.async_loop, ASYNC_QUEUE),
            (self._add_listener, handlers.listener, SYNC_QUEUE),
            (self._add_listener, handlers.async_listener, ASYNC_QUEUE),
            (self._add_crawl, handlers.report, SYNC_QUEUE),
        ]
        for number, (add, function, queue) in enumerate(itertools.cycle(kinds)):
            if self._done.is_set():
                return
            add(f"{function.__name__} {number}", function, queue)
            yield self._gap / len(kinds)

    def _add(self, name, function, queue):
        self.tasks[name] = task = Added(queue, time.monotonic())
        try:
            task.id = self._client.enqueue(function, (name,), queue=queue).id
        except StoreError as error:
            task.id, task.accepted = next(iter(error.unsure), None), False

    def _add_listener(self, name, function, queue):
        self._add(name, function, queue)
        if self.tasks[name].id:  # if its add was unsure, it may be there and waiting
            self._schedule(self._send_messages(name, random.Random(self._chance.random())), 0)

    def _add_crawl(self, name, function, queue):
        self._schedule(self._crawl(name, function, queue), 0)

    def _send_messages(self, name, chance):
        """In order. Some go twice, and not always in a row."""
        handle, sent = self._client.handle(self.tasks[name].id), self.messages.setdefault(name, [])

        def send(number):
            at = time.monotonic()
            is_new = handle.send(MESSAGE, number, id=str(number))
            sent.append(Sent(number, is_new, at, time.monotonic()))

        with suppress(TaskEnded, TaskNotFound):  # the audit reports it if that came too soon
            for number in range(1, MESSAGES + 1):
                yield chance.uniform(0, chance.choice(_MESSAGE_GAPS_SECONDS))
                yield from _until_it_works(partial(send, number))
                if chance.random() < 0.4:
                    yield from _until_it_works(partial(send, chance.randint(1, number)))

    def _crawl(self, name, function, queue):
        """The dependent cannot end before the close, so its unique string covers every try."""
        client, at = self._client, time.monotonic()
        group = yield from _until_it_works(client.group)
        yield from _until_it_works(partial(handlers.add_page, client, group, name, 0))
        options = {"queue": queue, "depends_on": [group], "allow_failure": True, "unique": name}
        add = partial(client.enqueue, function, (name, group.id), **options)
        self.tasks[name] = Added(queue, at, (yield from _until_it_works(add)).id)
        self.crawls.append(name)
        yield from _until_it_works(group.close)


def read_streams(client, runs):
    """By name, the events of each task that has emitted any."""
    streams = {}
    for name, own in runs.items():
        if any(note.act is Act.EMITTED for run in own for note in run.notes):
            streams[name] = []
            with suppress(TimeoutError, TaskNotFound):  # it is stuck, or lost
                for event in client.handle(own[0].id).stream(timeout=0):
                    streams[name].append(event.data)
    return streams


def _until_it_works(call):
    while True:
        with suppress(StoreError):
            return call()
        yield _RETRY_SECONDS
