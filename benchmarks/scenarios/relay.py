"""A TCP relay that holds back what it carries, in both directions, as distance does.

Usage: relay.py TARGET_PORT SECONDS_EACH_WAY; prints the port that it listens on.
It waits in select(), which counts microseconds: epoll and asyncio round up to a millisecond.
"""

import select
import socket
import sys
import time
from collections import deque
from contextlib import suppress

from machine import HOST


def serve(listener, target_port, hold):
    partners = {}  # by each socket that is still read
    in_flight = deque()  # (due, destination, data), oldest first; no data stands for a close
    while True:
        wait = max(0, in_flight[0][0] - time.monotonic()) if in_flight else None
        for link in select.select([listener, *partners], [], [], wait)[0]:
            if link is listener:
                near, far = listener.accept()[0], socket.create_connection((HOST, target_port))
                for end in (near, far):
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                partners |= {near: far, far: near}
                continue
            data = b""
            with suppress(ConnectionError):
                data = link.recv(1 << 16)
            in_flight.append((time.monotonic() + hold, partners[link], data))
            if not data:
                del partners[link]
        while in_flight and in_flight[0][0] <= time.monotonic():
            _, destination, data = in_flight.popleft()
            with suppress(OSError):
                if data:
                    destination.sendall(data)
                else:
                    destination.shutdown(socket.SHUT_RDWR)


if __name__ == "__main__":
    listener = socket.create_server((HOST, 0))
    print(listener.getsockname()[1], flush=True)
    serve(listener, int(sys.argv[1]), float(sys.argv[2]))
