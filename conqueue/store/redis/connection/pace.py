"""How long a large call may take: a thin link is slow, but it is not an outage."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import redis

LARGE_BYTES = 16 * 1024
_PIECE_BYTES = 256 * 1024
_SLOWEST_BYTES_PER_SECOND = 256 * 1024
_MOST_SLOWNESS = 64


class Pace:
    """Shared by a process's connections to one store."""

    def __init__(self) -> None:
        self._slowness = 1

    @contextmanager
    def sending(self, connection: Any, packed: bytes) -> Iterator[None]:
        """Send the call; read its replies in the block.

        The time limit holds for each piece, so it follows progress. Buffers on the way can hide
        that progress, so the limit also grows with the size, and doubles after each timeout.
        """
        connection.connect()
        socket, usual = connection._sock, connection.socket_timeout
        socket.settimeout(usual + self._slowness * len(packed) / _SLOWEST_BYTES_PER_SECOND)
        view, started = memoryview(packed), time.monotonic()
        try:
            pieces = (view[at : at + _PIECE_BYTES] for at in range(0, len(view), _PIECE_BYTES))
            connection.send_packed_command(list(pieces), False)
            yield
        except redis.TimeoutError:
            self._slowness = min(2 * self._slowness, _MOST_SLOWNESS)
            raise
        else:
            if time.monotonic() - started < len(packed) / _SLOWEST_BYTES_PER_SECOND:
                self._slowness = 1  # it was an outage, or the link has recovered
        finally:
            if connection._sock is socket:
                socket.settimeout(usual)
