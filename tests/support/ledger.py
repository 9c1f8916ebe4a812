"""What handlers did, kept in files so that it outlives any process and needs no Redis.

A handler writes `Ledger().note("start", name)` and may wait at a gate; the test reads the
entries and opens the gate.
"""

import json
import os
import time
from collections import Counter, defaultdict
from pathlib import Path
from types import SimpleNamespace

from tests.support.waiting import POLL_SECONDS, wait_until

FOLDER_VARIABLE = "TEST_LEDGER_FOLDER"


class Ledger:
    def __init__(self, folder=None):
        self._folder = Path(folder or os.environ[FOLDER_VARIABLE])
        self._path = self._folder / "ledger.jsonl"
        self._entries = defaultdict(list)  # by event
        self._offset = 0

    def note(self, event, name, **details):
        # The monotonic clock is shared by all processes, whatever a test does to time.time.
        place = {"pid": os.getpid(), "parent": os.getppid(), "at": time.monotonic()}
        line = json.dumps({"event": event, "name": name, **place, **details}) + "\n"
        with self._path.open("ab", buffering=0) as file:
            file.write(line.encode())

    def entries(self, event, name=None):
        """Entries in order of writing, each with .name, .pid, .parent, .at and its details."""
        self._read_new_entries()
        return [entry for entry in self._entries[event] if name in (None, entry.name)]

    def names(self, event):
        return [entry.name for entry in self.entries(event)]

    def counts(self, event):
        return Counter(self.names(event))

    def wait_for(self, event, name=None, *, count=1, timeout=20):
        """Wait for the `count`-th such entry, and return it."""
        return wait_until(lambda: self.entries(event, name)[count - 1 :], timeout=timeout)[0]

    def open_gate(self, name):
        (self._folder / f"{name}.gate").touch()

    def gate_is_open(self, name):
        return (self._folder / f"{name}.gate").exists()

    def wait_at_gate(self, name):
        while not self.gate_is_open(name):
            time.sleep(POLL_SECONDS)

    def _read_new_entries(self):
        with self._path.open("a+b") as file:
            file.seek(self._offset)
            whole_lines, newline, _ = file.read().rpartition(b"\n")
        self._offset += len(whole_lines + newline)
        for fields in json.loads(b"[%b]" % whole_lines.replace(b"\n", b",")):
            self._entries[fields["event"]].append(SimpleNamespace(**fields))
