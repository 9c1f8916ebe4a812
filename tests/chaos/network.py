"""One worker's links, one to each Redis node, in a process that nothing else keeps busy."""

import json
import signal
import socket
import subprocess
import sys
import threading
from contextlib import ExitStack, suppress
from pathlib import Path

from tests.chaos.machine import note_stalls
from tests.support.link import SlowLink


class Network:
    """`ports` maps each node's port to that of its link."""

    def __init__(self, folder, node_ports, round_trip, bytes_per_second):
        self.round_trip, self.bytes_per_second = round_trip, bytes_per_second
        order = json.dumps([str(folder), node_ports, round_trip, bytes_per_second])
        self._process = subprocess.Popen(
            [sys.executable, "-m", __name__, order],
            cwd=Path(__file__).parents[2],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,
        )
        self.ports = dict(zip(node_ports, json.loads(self._process.stdout.readline()), strict=True))

    def cut(self):
        """End every connection at the worker's side. Its calls on the way still reach Redis."""
        self._process.send_signal(signal.SIGUSR1)

    def close(self):
        self._process.communicate()


class NoNetwork:
    """A worker reaches a file directly."""

    def __init__(self):
        self.round_trip, self.bytes_per_second, self.ports = 0, None, {}

    def close(self):
        pass


class _CuttableLink(SlowLink):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self._clients = set()

    def cut(self):
        for client in list(self._clients):
            with suppress(OSError):
                client.shutdown(socket.SHUT_RDWR)

    async def _relay(self, client, up, down):
        self._clients.add(client)
        try:
            await super()._relay(client, up, down)
        finally:
            self._clients.discard(client)


def _serve(folder, node_ports, round_trip, bytes_per_second):
    """Until standard input closes, so the links never outlive the run."""
    with ExitStack() as stack:
        links = [
            stack.enter_context(_CuttableLink(port, round_trip, bytes_per_second))
            for port in node_ports
        ]
        signal.signal(signal.SIGUSR1, lambda *_: [link.cut() for link in links])
        print(json.dumps([link.port for link in links]), flush=True)
        never = threading.Event()
        threading.Thread(target=note_stalls, args=(Path(folder), never), daemon=True).start()
        sys.stdin.read()


if __name__ == "__main__":
    _serve(*json.loads(sys.argv[1]))
