"""A connection that listens on channels, and comes back by itself.

Messages are only hints: whoever listens also looks for itself after a gap.
"""

import select
import time
from collections.abc import Sequence
from typing import Any

import redis

from conqueue.lib.exceptions import ConfigError
from conqueue.store.link import TIMEOUT_SECONDS
from conqueue.store.servers import ask
from conqueue.store.topology import Connection, Node, Topology

_PING_SECONDS = 5.0
_RECONNECT_SECONDS = 0.25


class Subscription:
    """For one thread. It never raises for Redis's sake."""

    def __init__(
        self, topology: Topology, *channels: str, timeout: float = TIMEOUT_SECONDS
    ) -> None:
        self._topology = topology
        self._channels = channels
        self._timeout = timeout
        self._connection: Connection | None = None
        self._check_at = 0.0
        self._awaits_pong = False
        self._tries = 0
        self._node: Node = ("", 0)

    def wait(self, seconds: float, descriptors: Sequence[int] = ()) -> list[bytes] | None:
        """Messages, as soon as there are any or a descriptor is readable. It may return early.

        None means that the connection is new, so that earlier messages were missed.
        """
        try:
            if time.monotonic() >= self._check_at and self._check():
                self._receive(0, ())
                return None
            seconds = max(0, min(seconds, self._check_at - time.monotonic()))
            return self._receive(seconds, descriptors)
        except (redis.RedisError, ConfigError) as error:
            self.close()
            self._topology.note_failure(None, error, 0)
            self._check_at = time.monotonic() + _RECONNECT_SECONDS
            return []

    def close(self) -> None:
        if self._connection:
            self._connection.disconnect()  # type: ignore[no-untyped-call]
        self._connection, self._check_at = None, 0.0

    def _check(self) -> bool:
        """Connect, or see that the connection lives. Returns whether it is new."""
        self._check_at = time.monotonic() + _PING_SECONDS
        if self._connection and self._is_sound(self._connection):
            self._connection.send_command("PING")  # type: ignore[no-untyped-call]
            self._awaits_pong = True  # its reply ends the next sleep
            return False
        self.close()
        # Any node will do, so each try goes to another.
        self._tries += 1
        shard = (hash(self._channels) + self._tries * 7) % len(self._topology.bases)
        self._node = self._topology.node_of(shard, self._timeout)
        self._connection = self._topology.connection(self._node, self._timeout)
        ask(self._connection, "SUBSCRIBE", *self._channels)
        for _ in self._channels[1:]:
            self._connection.read_response()
        self._awaits_pong, self._check_at = False, time.monotonic() + _PING_SECONDS
        return True

    def _is_sound(self, connection: Connection) -> bool:
        answers = not self._awaits_pong or connection.can_read()
        return answers and not self._topology.has_moved(0, self._node)

    def _receive(self, seconds: float, descriptors: Sequence[int]) -> list[bytes]:
        connection, messages = self._connection, []
        if seconds > 0:
            self.sleep(seconds, descriptors)  # nothing is buffered: the last call read it all
        while connection and connection.can_read():
            reply = connection.read_response()
            self._awaits_pong = False
            if reply[0] == b"message":
                messages.append(reply[2])
        return messages

    def sleep(self, seconds: float, descriptors: Sequence[int]) -> None:
        """Like `wait`, but it neither connects nor reads."""
        watched: list[Any] = list(descriptors)
        if self._topology.in_process:
            seconds = min(seconds, 0.005)  # it has no socket to wait on
        elif self._connection:
            watched.append(self._connection._sock)
        # Windows has no poll, and its select refuses to wait for nothing. Elsewhere, select
        # refuses descriptors from 1,024 up.
        if hasattr(select, "poll"):
            poller = select.poll()
            for descriptor in watched:
                poller.register(descriptor, select.POLLIN)
            poller.poll(max(seconds, 0) * 1000)
        elif watched:
            select.select(watched, [], [], max(seconds, 0))
        else:
            time.sleep(max(seconds, 0))
