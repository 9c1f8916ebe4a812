"""Wakes the threads that wait for results, all over one subscription."""

import logging
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from conqueue.store.redis import keys
from conqueue.store.redis.connection.subscription import Subscription
from conqueue.store.redis.connection.topology import Topology

_LINGER_SECONDS = 5


class Watcher:
    """Belongs to one process. Its thread ends a few seconds after the last wait."""

    def __init__(self, topology: Topology) -> None:
        self.name = os.urandom(8).hex()
        self.pid = os.getpid()
        # Waiters take turns to look, so that a thousand of them need one connection.
        self.looking = threading.Lock()
        self.topology = topology
        self._lock = threading.Lock()
        self._waiters: dict[str, list[Callable[[], object]]] = {}
        self._last_used = 0.0
        self._listening = False
        self._has_warned = False

    @contextmanager
    def watching(self, task_id: str, wake: Callable[[], object]) -> Iterator[None]:
        """Calls `wake`, from another thread, whenever the task may have ended."""
        with self._lock:
            self._waiters.setdefault(task_id, []).append(wake)
            if not self._listening:
                self._listening = True
                threading.Thread(target=self._listen, name="conqueue-results", daemon=True).start()
        try:
            yield
        finally:
            with self._lock:
                self._last_used = time.monotonic()
                self._waiters[task_id].remove(wake)
                if not self._waiters[task_id]:
                    del self._waiters[task_id]

    def name_for(self, task_id: str) -> str | None:
        """Who Redis should tell of that task's end, if anyone here waits for it."""
        return self.name if task_id in self._waiters else None

    def _listen(self) -> None:
        channel = keys.channel(self.topology.settings.prefix, "ended", self.name)
        subscription = Subscription(self.topology, channel)
        while self._listening_goes_on():
            messages = subscription.wait(1)
            if subscription.refusal and not self._has_warned:
                self._has_warned = True
                logging.getLogger("conqueue").warning("%s", subscription.refusal)
            with self._lock:
                ended = self._waiters if messages is None else map(bytes.decode, messages)
                for task_id in ended:
                    for wake in self._waiters.get(task_id, ()):
                        wake()
        subscription.close()

    def _listening_goes_on(self) -> bool:
        with self._lock:
            recent = time.monotonic() < self._last_used + _LINGER_SECONDS
            self._listening = recent or bool(self._waiters)
            return self._listening
