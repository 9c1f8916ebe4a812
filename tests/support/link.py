"""A network between a client and Redis, with a round trip and a bandwidth that a test sets."""

import asyncio
import socket
import threading
import time
from contextlib import suppress

# Small, so that a sender feels a thin link at once and cannot hide megabytes in the kernel.
SOCKET_BUFFER_BYTES = 32 * 1024
CHUNK_BYTES = 64 * 1024
# How long one connection may hold a thin link before the next has its turn.
TURN_SECONDS = 0.005
# The most reads that one connection has in flight, each way.
CHUNKS_IN_FLIGHT = 64


class SlowLink:
    """A TCP relay to a loopback port. Connect to `port` or `url` while it is open.

    `round_trip` is in seconds. `bytes_per_second` holds for each direction, and the link's
    connections share it in turns; None is no limit. Both may be changed at any time. A sender
    that is faster than the link, or than its reader, is made to wait.
    """

    def __init__(self, server_port, round_trip=0.05, bytes_per_second=None):
        self.round_trip = round_trip
        self.bytes_per_second = bytes_per_second
        self._server_port = server_port
        self._listener = _small_socket()
        self._listener.bind(("127.0.0.1", 0))
        self._listener.listen(1024)
        self.port = self._listener.getsockname()[1]
        self.url = f"redis://127.0.0.1:{self.port}/0"

    def __enter__(self):
        self._loop = asyncio.new_event_loop()
        self._serving = self._loop.create_task(self._serve())
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *exception):
        self._loop.call_soon_threadsafe(self._serving.cancel)
        self._thread.join()
        self._loop.close()
        self._listener.close()

    def _run(self):
        with suppress(asyncio.CancelledError):
            self._loop.run_until_complete(self._serving)

    async def _serve(self):
        up, down = _Wire(self), _Wire(self)
        async with asyncio.TaskGroup() as connections:
            while True:
                client, _ = await self._loop.sock_accept(self._listener)
                relay = connections.create_task(self._relay(client, up, down))
                # A task that is cancelled before its first step runs no clean-up of its own.
                relay.add_done_callback(lambda _, client=client: client.close())

    async def _relay(self, client, up, down):
        with _small_socket() as server, suppress(OSError):
            await self._loop.sock_connect(server, ("127.0.0.1", self._server_port))
            async with asyncio.TaskGroup() as directions:
                directions.create_task(up.carry(client, server))
                directions.create_task(down.carry(server, client))


class _Wire:
    """One direction of a link, which all of its connections share."""

    def __init__(self, link):
        self._link = link
        self._free_at = 0.0

    async def carry(self, source, target):
        in_flight = asyncio.Queue(CHUNKS_IN_FLIGHT)
        async with asyncio.TaskGroup() as steps:
            reading = steps.create_task(self._read(source, in_flight))
            try:
                await self._deliver(in_flight, target)
            except OSError:
                reading.cancel()  # the other direction meets the same end, and passes it on

    async def _read(self, source, in_flight):
        loop = asyncio.get_running_loop()
        while True:
            rate = self._link.bytes_per_second
            size = min(CHUNK_BYTES, max(1, int(rate * TURN_SECONDS))) if rate else CHUNK_BYTES
            try:
                chunk = await loop.sock_recv(source, size)
            except OSError:
                chunk = b""
            sent_at = self._take_turn(len(chunk))
            await in_flight.put((sent_at + self._link.round_trip / 2, chunk))
            if not chunk:
                return
            # Asking for the next turn only near the end of this one is what makes sharing fair.
            await asyncio.sleep(sent_at - TURN_SECONDS / 2 - time.monotonic())

    def _take_turn(self, size):
        """When the last of these bytes will have left."""
        now, rate = time.monotonic(), self._link.bytes_per_second
        self._free_at = max(now, self._free_at) + size / rate if rate else now
        return self._free_at

    async def _deliver(self, in_flight, target):
        loop = asyncio.get_running_loop()
        while True:
            arrives_at, chunk = await in_flight.get()
            if (wait := arrives_at - time.monotonic()) > 0:
                await asyncio.sleep(wait)
            if not chunk:
                target.shutdown(socket.SHUT_WR)
                return
            await loop.sock_sendall(target, chunk)


def _small_socket():
    """Sockets that a listener accepts inherit these options."""
    small = socket.socket()
    small.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, SOCKET_BUFFER_BYTES)
    small.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, SOCKET_BUFFER_BYTES)
    small.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    small.setblocking(False)
    return small
