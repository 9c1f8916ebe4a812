"""Links for a client that threads share, and that may cross a fork."""

import os
from typing import Any

from conqueue.lib.layout import IdSource
from conqueue.store.link import Argument, Link
from conqueue.store.topology import Topology


class ClientLink(Link):
    def __init__(self, topology: Topology) -> None:
        super().__init__(topology)
        self.pid = os.getpid()
        self.ids = [IdSource(shard) for shard in range(len(topology.bases))]


class Pool:
    """Holds as many links as there have been calls at once."""

    def __init__(self, topology: Topology) -> None:
        self.topology = topology
        self.shards = range(len(topology.bases))
        self._idle: list[ClientLink] = []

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

    def run(self, shard: int, name: str, /, *arguments: Argument, **inputs: object) -> Any:
        link = self.take()
        try:
            return link.run(shard, name, *arguments, **inputs)
        finally:
            self.give_back(link)

    def command(self, shard: int, *words: Argument) -> Any:
        link = self.take()
        try:
            return link.command(shard, *words)
        finally:
            self.give_back(link)

    def close(self) -> None:
        idle, self._idle = self._idle, []
        for link in idle:
            link.close()
