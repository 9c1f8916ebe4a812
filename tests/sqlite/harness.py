"""What tests/store and tests/model need of SQLite that the store's contract does not give."""

import shutil
import sqlite3
import tempfile
from collections import defaultdict
from contextlib import closing, contextmanager
from pathlib import Path
from unittest import mock

import pytest

from conqueue.lib.records import LISTED
from conqueue.store.sqlite.database import Database
from conqueue.store.transactional import lanes
from conqueue.store.transactional.work import ALL, KEYED, digest
from conqueue.testing.contract.transactional import TransactionalHarness


class _Died(Exception):
    pass


class SqliteHarness(TransactionalHarness):
    def __init__(self, folder):
        self._folder = folder
        self.start_afresh()

    def task_ids(self):
        with closing(sqlite3.connect(self._path)) as file:
            return [task_id for (task_id,) in file.execute("SELECT id FROM tasks")]

    def leftovers(self):
        with closing(sqlite3.connect(self._path)) as file:
            large = file.execute("SELECT id FROM payloads EXCEPT SELECT id FROM tasks").fetchall()
        return super().leftovers() + [task_id for (task_id,) in large]

    # The rest is for the model. tests/redis/harness.py says what each method is for.

    def start_afresh(self):
        for old in self._folder.iterdir():
            shutil.rmtree(old)
        self._path = Path(tempfile.mkdtemp(dir=self._folder), "tasks.db")
        super().__init__({"STORE": f"sqlite:///{self._path}"})
        self._store.queue_names()
        return self.settings

    def allow_wake_ups(self, allowed):
        if not allowed:
            Path(f"{self._path}-bells").touch()

    @contextmanager
    def mishaps(self, twice):
        """With `twice`, each transaction is first done and then rolled back."""
        real = Database._try

        def try_twice(database, work, begin):
            def undone(tables):
                work(tables)
                raise _Died

            if twice:
                with pytest.raises(_Died):
                    real(database, undone, begin or "BEGIN")
            return real(database, work, begin)

        with mock.patch.object(Database, "_try", try_twice):
            yield

    def untried_mishaps(self, *, durable=False):
        return []  # every call is one transaction, so they all meet the same one

    def places(self):
        def read(work):
            found, keyed = defaultdict(list), []
            for status in LISTED:
                for entry in work.listed("jobs", status, ALL):
                    found[entry.id].append(status)
                    keyed += [entry.id] * (status == "queued" and entry.rank == KEYED)
            assert sorted(keyed) == sorted(one for _, one in work.scan("lane jobs ", str))
            return dict(found)

        return self._store.read_by(read)

    def slots(self):
        states = {key: self._store.read_by(lanes.state_of, "jobs", digest(key)) for key in "ab"}
        return {key: state.slots for key, state in states.items()}
