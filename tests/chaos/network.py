"""One worker's links, one to each Redis node, in a process that nothing else keeps busy."""

import json
import subprocess
import sys
import threading
from contextlib import ExitStack
from pathlib import Path

from tests.chaos.machine import note_stalls
from tests.support.link import SlowLink


class Network:
    """`ports` maps each node's port to that of its link."""

    def __init__(self, folder, node_ports, round_trip, bytes_per_second):
        self.round_trip = round_trip
        order = json.dumps([str(folder), node_ports, round_trip, bytes_per_second])
        self._process = subprocess.Popen(
            [sys.executable, "-m", __name__, order],
            cwd=Path(__file__).parents[2],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,
        )
        self.ports = dict(zip(node_ports, json.loads(self._process.stdout.readline()), strict=True))

    def close(self):
        self._process.communicate()


def _serve(folder, node_ports, round_trip, bytes_per_second):
    """Until standard input closes, so the links never outlive the run."""
    with ExitStack() as stack:
        links = [
            stack.enter_context(SlowLink(port, round_trip, bytes_per_second)) for port in node_ports
        ]
        print(json.dumps([link.port for link in links]), flush=True)
        never = threading.Event()
        threading.Thread(target=note_stalls, args=(Path(folder), never), daemon=True).start()
        sys.stdin.read()


if __name__ == "__main__":
    _serve(*json.loads(sys.argv[1]))
