"""A connection that listens on channels, and comes back by itself.

Messages are only hints: whoever listens also looks for itself after a gap.
"""

import threading
import time
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import redis

from conqueue.lib.exceptions import ConfigError
from conqueue.store.redis.connection.errors import may_pass
from conqueue.store.redis.connection.link import TIMEOUT_SECONDS
from conqueue.store.redis.connection.servers import ask
from conqueue.store.redis.connection.topology import Connection, Node, Topology
from conqueue.store.sleeping import sleep_until_readable

_PING_SECONDS = 5.0
_RECONNECT_SECONDS = 0.25
POLL_SECONDS = 0.2  # how often a listener looks for itself, if Redis refuses its channels


class Subscription:
    """For one thread. It never raises for Redis's sake: its owner's other calls report outages.

    `refusal` says why and how to mend it, while Redis does not allow these channels.
    """

    def __init__(
        self,
        topology: Topology,
        *channels: str,
        timeout: float = TIMEOUT_SECONDS,
        connecting: "threading.Lock | None" = None,
    ) -> None:
        self.refusal: str | None = None
        self._connecting: AbstractContextManager[object] = connecting or nullcontext()
        self._poll_at = 0.0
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

        None means that messages were missed: the connection is new, or is refused.
        """
        try:
            if time.monotonic() >= self._check_at and self._check():
                self._receive(0, ())
                return None
            seconds = max(0, min(seconds, self._check_at - time.monotonic()))
            if self.refusal:
                return self._poll(seconds, descriptors)
            return self._receive(seconds, descriptors)
        except (redis.RedisError, ConfigError) as error:
            self.close()
            if isinstance(error, redis.ResponseError) and not may_pass(error):
                return self._note_refusal()
            self._topology.note_failure(None, error, 0)
            self._check_at = time.monotonic() + _RECONNECT_SECONDS
            return []

    def close(self) -> None:
        if self._connection:
            self._connection.disconnect()  # type: ignore[no-untyped-call]
        self._connection, self._check_at = None, 0.0

    def _note_refusal(self) -> list[bytes]:
        self.refusal = self._topology.channels_advice()
        self._check_at = time.monotonic() + _PING_SECONDS
        return []

    def _poll(self, seconds: float, descriptors: Sequence[int]) -> list[bytes] | None:
        self.sleep(min(seconds, self._poll_at - time.monotonic()), descriptors)
        if time.monotonic() < self._poll_at:
            return []
        self._poll_at = time.monotonic() + POLL_SECONDS
        return None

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
        with self._connecting:
            self._node = self._topology.node_of(shard, self._timeout)
            self._connection = self._topology.connection(self._node, self._timeout)
            self._connection.connect()  # type: ignore[no-untyped-call]
        ask(self._connection, "SUBSCRIBE", *self._channels)
        for _ in self._channels[1:]:
            self._connection.read_response()
        self._awaits_pong, self._check_at = False, time.monotonic() + _PING_SECONDS
        self.refusal = None
        return True

    def _is_sound(self, connection: Connection) -> bool:
        answers = not self._awaits_pong or connection.can_read()
        return answers and not self._topology.has_moved(0, self._node, self._connecting)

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
        sleep_until_readable(seconds, watched)
