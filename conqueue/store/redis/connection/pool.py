"""Links for a client that threads share, and that may cross a fork."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from conqueue.store.redis.connection.link import Link
from conqueue.store.redis.connection.servers import Argument
from conqueue.store.redis.connection.topology import Topology
from conqueue.store.redis.connection.watcher import Watcher
from conqueue.store.redis.layout import IdSource


class ClientLink(Link):
    def __init__(self, topology: Topology) -> None:
        super().__init__(topology)
        self.pid = os.getpid()
        self.ids = [IdSource(shard) for shard in range(len(topology.bases))]
        self._turn = int(self.name, 16)

    def next_shard(self) -> int:
        self._turn += 1
        return self._turn % len(self.ids)


class Links:
    """Holds as many links as there have been calls at once."""

    def __init__(self, topology: Topology) -> None:
        self.topology = topology
        self.settings = topology.settings
        self.shards = topology.shards
        self._idle: list[ClientLink] = []
        self._watcher = Watcher(topology)

    @property
    def watcher(self) -> Watcher:
        """Each process has its own, since threads do not survive a fork."""
        if self._watcher.pid != os.getpid():
            self._watcher = Watcher(self.topology)
        return self._watcher

    def take(self) -> ClientLink:
        # No lock: pop and append are atomic, and a lock could be held across a fork.
        while True:
            try:
                link = self._idle.pop()
            except IndexError:
                return ClientLink(self.topology)
            if link.pid == os.getpid():
                return link

    def give_back(self, link: ClientLink) -> None:
        self._idle.append(link)

    @contextmanager
    def link(self) -> Iterator[ClientLink]:
        link = self.take()
        try:
            yield link
        finally:
            self.give_back(link)

    def run(self, shard: int, name: str, /, *arguments: Argument, **inputs: Any) -> Any:
        link = self.take()
        try:
            return link.run(shard, name, *arguments, **inputs)
        finally:
            self.give_back(link)

    def run_once(self, shard: int, name: str, /, *arguments: Argument, **inputs: Any) -> Any:
        with self.link() as link:
            return link.run_once(shard, name, *arguments, **inputs)

    def command(self, shard: int, *words: Argument) -> Any:
        with self.link() as link:
            return link.command(shard, *words)

    def close(self) -> None:
        idle, self._idle = self._idle, []
        for link in idle:
            link.close()
