"""Holds a relay at a chosen moment of its round, since a fault at random would nearly always miss.

A *trap* is a file in the run's folder. The first relay to reach that moment gives the file its
worker's name, and waits for as long as it is there.
"""

import os
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import sqlalchemy as sa

from tests.chaos.marks import WORKER_VARIABLE
from tests.support.waiting import POLL_SECONDS, wait_until

HAS_READ = "rows read, and not added"
HAS_ADDED = "rows added, and not deleted"
CATCH_SECONDS = 60


def watch_for_traps():
    """In a worker."""

    @sa.event.listens_for(sa.Engine, "after_cursor_execute")
    def after(connection, cursor, statement, *_):
        if statement.startswith("SELECT") and "payload" in statement and cursor.rowcount:
            _wait_in_any_trap(HAS_READ)

    @sa.event.listens_for(sa.Engine, "before_cursor_execute")
    def before(connection, cursor, statement, *_):
        if statement.startswith("DELETE"):
            _wait_in_any_trap(HAS_ADDED)


def _wait_in_any_trap(moment):
    with suppress(FileNotFoundError):
        held = Path(f"{moment}.trap").rename(f"{os.environ[WORKER_VARIABLE]}.held")
        while held.exists():
            time.sleep(POLL_SECONDS)


class Traps:
    def __init__(self, folder):
        self._folder = folder
        self._one_at_a_time = threading.Lock()
        self._patience = CATCH_SECONDS

    @contextmanager
    def holding(self, moment):
        """Gives the name of the relay's worker, or None if no relay came."""
        held = self._catch(moment)
        try:
            yield held and held.stem
        finally:
            if held:
                held.unlink()

    def _catch(self, moment):
        trap, token = self._folder / f"{moment}.trap", os.urandom(8).hex()
        with self._one_at_a_time:
            (draft := self._folder / "trap.draft").write_text(token)
            draft.rename(trap)
            try:
                wait_until(lambda: not trap.exists(), timeout=self._patience)
            except AssertionError:
                self._patience = 1  # the run has failed, and need not wait so long for each trap
            trap.unlink(missing_ok=True)
        for path in self._folder.glob("*.held"):
            with suppress(FileNotFoundError):  # another's, just let go
                if path.read_text() == token:
                    return path
        return None
