"""The workers of a run. Each has a place in the fleet, which a successor takes over."""

import json
import os
import re
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from signal import SIGKILL

import psutil

from tests.chaos import handlers
from tests.chaos.batches.handlers import ASYNC_ITEM_QUEUE, ITEM_QUEUE
from tests.chaos.debounce.handlers import DOCUMENT_QUEUE
from tests.chaos.durable.handlers import ASYNC_QUEUE, SOLO_QUEUE, SYNC_QUEUE
from tests.chaos.marks import WORKER_VARIABLE
from tests.chaos.network import Network, NoNetwork
from tests.chaos.outbox.handlers import IN_TURN_QUEUE, ORDER_QUEUE
from tests.support.process import Process, is_alive
from tests.support.settings import inherited_environment

FULL_POOL = 32


@dataclass(frozen=True)
class Place:
    name: str
    queues: dict
    children: int
    concurrency: int
    round_trips: tuple[float, ...]  # each worker in this place gets one of them
    app_queues: tuple[str, ...]  # those of the functions that the app declares
    bytes_per_second: int | None = None


def places(pool):
    shared = (SYNC_QUEUE, ORDER_QUEUE, IN_TURN_QUEUE, DOCUMENT_QUEUE)
    serial, wide = (*shared, ITEM_QUEUE), (ASYNC_QUEUE, *shared, ASYNC_ITEM_QUEUE)
    return [
        Place("near", handlers.NEAR, pool, 1, (0, 0.002, 0.01), serial),
        Place("far", handlers.FAR, max(1, pool // 2), 1, (0.05,), serial),
        Place("wide", handlers.WIDE, 2, 200, (0, 0.02, 0.05), wide),
        Place(
            "thin", handlers.THIN, 1, 50, (0.002, 0.05), (ASYNC_QUEUE,), bytes_per_second=600_000
        ),
        # A parent that kept its place while it waited would leave none for its children.
        Place("solo", {}, 1, 1, (0, 0.002), (SOLO_QUEUE,)),
    ]


def environment_for(name, python_path):
    ours = {"PYTHONPATH": os.pathsep.join(map(str, python_path)), WORKER_VARIABLE: name}
    return inherited_environment() | ours


class Worker(Process):
    """Its output goes to NAME.log, through a pipe that can be stalled."""

    def __init__(self, name, place, network, order, folder, python_path):
        self.name, self.place, self.network = name, place, network
        self.summary = f"{place.children} x {place.concurrency}, {network.round_trip * 1000:g} ms"
        self._log_flows = threading.Event()
        self._log_flows.set()
        self._ended = False
        self._log_path = folder / f"{name}.log"
        arguments = ["-m", "tests.chaos.worker_script", json.dumps(order)]
        super().__init__(arguments, folder=folder, environment=environment_for(name, python_path))

    def family(self):
        """With any descendant that has a session of its own."""
        found = super().family()
        if self.is_running():
            with suppress(psutil.Error):
                descendants = psutil.Process(self.pid).children(recursive=True)
                found |= {one.pid for one in descendants if is_alive(one.pid)}
        return found

    def stall_log(self):
        """Stop reading, and fill the pipe as earlier lines would have."""
        self._log_flows.clear()
        if not self.is_running():
            return
        with suppress(OSError), open(f"/proc/{self.pid}/fd/2", "wb", buffering=0) as pipe:
            os.set_blocking(pipe.fileno(), False)
            for size in (4096, 1):
                while pipe.write(b" " * size):
                    pass

    def resume_log(self):
        self._log_flows.set()

    def end(self):
        """As if its machine had died."""
        if self._ended:
            return
        self.signal_all(SIGKILL)
        self.resume_log()
        self.kill_all()
        self.network.close()
        self._ended = True

    def _read_output(self):
        with self._popen.stdout as pipe, self._log_path.open("ab", buffering=0) as log:
            while self._log_flows.wait() and (chunk := pipe.read1()):
                log.write(re.sub(rb" {100,}", b"", chunk))


class Fleet:
    """`current` has each place's worker, by the place's name; `workers` has all there were."""

    def __init__(self, store, outbox_url, folder, python_path, pool):
        self.places = places(pool)
        self.current, self.workers = {}, []
        self.began = time.monotonic()
        self._store = store
        self._outbox_url = outbox_url
        self._folder = folder
        self._python_path = python_path

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        for worker in self.workers:
            worker.end()

    def start(self, place, chance):
        name = f"{place.name}-{1 + sum(worker.place is place for worker in self.workers)}"
        round_trip, nodes = chance.choice(place.round_trips), self._store.nodes
        ports = [node.port for node in nodes]
        network = NoNetwork()
        if ports:
            network = Network(self._folder, ports, round_trip, place.bytes_per_second)
        order = {
            "settings": {
                **self._store.worker_settings,
                "OUTBOX_URL": self._outbox_url,
                "POOLSIZE_PER_WORKER": place.children,
                "CONCURRENCY": place.concurrency,
                "QUEUES": handlers.QUEUES,
            },
            "queues": {queue: handler.__name__ for queue, handler in place.queues.items()},
            "app_queues": place.app_queues,
            "ports": list(network.ports.items()),
            "began": self.began - time.monotonic() + time.time(),
        }
        worker = Worker(name, place, network, order, self._folder, self._python_path)
        self.workers.append(worker)
        self.current[place.name] = worker
        return worker
