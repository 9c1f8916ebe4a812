"""A TCP proxy in front of Redis that loses replies or goes silent on request."""

import contextlib
import itertools
import socket
import threading
from dataclasses import dataclass


@dataclass
class _Link:
    client: socket.socket
    server: socket.socket
    silent: bool = False
    loses_reply: bool = False

    def cut(self):
        for end in (self.client, self.server):
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)


class Proxy:
    def __init__(self, server_port):
        self._server_port = server_port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._listener.settimeout(0.1)
        self._closed = threading.Event()
        self._acceptor = threading.Thread(target=self._accept, daemon=True)
        self._links = []
        self._losses = iter(())
        self._before_cut = None
        self.url = f"redis://127.0.0.1:{self._listener.getsockname()[1]}/0"
        self.lost_replies = 0
        self._doomed = 0

    def __enter__(self):
        self._acceptor.start()
        return self

    def __exit__(self, *exception):
        self._closed.set()
        self._acceptor.join()
        self._listener.close()
        for link in self._links:
            link.cut()
            link.client.close()
            link.server.close()

    def go_silent(self):
        """Pass nothing more on the open connections, and close none. New ones work."""
        for link in self._links:
            link.silent = True

    def drop_connections(self, *, and_the_next):
        """Cut the open connections, and that many new ones."""
        self._doomed = and_the_next
        for link in self._links:
            link.cut()

    def lose_next_reply(self, *, before_cut=None):
        """Let Redis run the next script, then cut the connection in place of the reply."""
        self._before_cut = before_cut
        self._losses = iter([True])

    def lose_replies(self, *, every):
        self._losses = itertools.cycle([False] * (every - 1) + [True])

    def _accept(self):
        while not self._closed.is_set():
            try:
                client, _ = self._listener.accept()
            except TimeoutError:
                continue
            if self._doomed:
                self._doomed -= 1
                client.close()
                continue
            link = _Link(client, socket.create_connection(("127.0.0.1", self._server_port)))
            self._links.append(link)
            for pump in (self._pass_requests, self._pass_replies):
                threading.Thread(target=pump, args=(link,), daemon=True).start()

    def _pass_requests(self, link):
        for chunk in _chunks(link, link.client):
            if b"\r\nEVAL" in chunk and next(self._losses, False):
                link.loses_reply = True
            with contextlib.suppress(OSError):
                link.server.sendall(chunk)

    def _pass_replies(self, link):
        for chunk in _chunks(link, link.server):
            if link.loses_reply:
                self._lose_reply(link)
                return
            with contextlib.suppress(OSError):
                link.client.sendall(chunk)

    def _lose_reply(self, link):
        if self._before_cut:
            self._before_cut()
        self.lost_replies += 1
        link.cut()


def _chunks(link, source):
    with contextlib.suppress(OSError):
        source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while chunk := source.recv(65536):
            if not link.silent:
                yield chunk
    if not link.silent:
        link.cut()
