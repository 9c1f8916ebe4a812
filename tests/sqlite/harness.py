"""What tests/store and tests/model need of SQLite that the store's contract does not give."""

import shutil
import sqlite3
import tempfile
from collections import defaultdict
from contextlib import closing, contextmanager
from pathlib import Path
from unittest import mock

import pytest

from conqueue import Conqueue
from conqueue.lib.records import LISTED
from conqueue.store import LostReply
from conqueue.store.sqlite.database import Database
from conqueue.store.sqlite.store import SqliteStore
from conqueue.store.transactional import lanes
from conqueue.store.transactional.declaring import Worker
from conqueue.store.transactional.work import ALL, KEYED, digest
from tests.store.driver import store_of

# Notes that stay for good, or go by themselves.
_LASTING = {"queue", "tally", "pulse", "departures", "function", "retried"}
_LASTING |= {"review", "rate", "used", "suspected"}


class _Died(Exception):
    pass


class SqliteHarness:
    """tests/redis/harness.py says what each method is for."""

    def __init__(self, folder):
        self._folder = folder
        self.start_afresh()

    def expire_lease(self, lease):
        def expire(work):
            own = work.get(name := f"worker {lease.rpartition('.')[0]}", Worker) or Worker()
            own.leases[lease] = 1
            work.put(name, own)
            work.put("pulse", (work.now, 0))

        self._store.change(expire)

    @contextmanager
    def started_ago(self, seconds):
        make = SqliteStore.upkeep

        def make_older(*arguments):
            upkeep = make(*arguments)
            upkeep._started_at -= seconds
            return upkeep

        with mock.patch.object(SqliteStore, "upkeep", make_older):
            yield

    def backdate(self, task, moment, ms):
        def backdate(work):
            record = work.task(task.id)
            setattr(record, f"{moment}_ms", getattr(record, f"{moment}_ms") - ms)
            work.save(record)

        self._store.change(backdate)

    def kept_for_ms(self, task):
        return self.lifetimes_ms(task.id)[0]

    def push_raw(self, queue, *items):
        pytest.skip("Raw pushes are a feature of Redis's lists.")

    def resending(self, meanwhile=None):
        pytest.skip("An add to a file crosses no network, and so is never sent again.")

    @contextmanager
    def losing_a_reply(self):
        with self._after_the_first_call(LostReply("The commit may have failed.")):
            yield

    @contextmanager
    def dying_after_a_call(self):
        with pytest.raises(_Died), self._after_the_first_call(_Died()):
            yield

    @contextmanager
    def losing_writes(self):
        """As when a backup is put back."""
        with closing(sqlite3.connect(self._path)) as file, closing(sqlite3.connect("")) as backup:
            file.backup(backup)
            yield
            backup.backup(file)

    def lifetimes_ms(self, task_id):
        def read(work):
            task = work.stored_task(task_id)
            return [] if not task else [task.alarm_ms - work.now if task.alarm == "drop" else None]

        return self._store.read(read)

    def leftovers(self):
        with closing(sqlite3.connect(self._path)) as file:
            tasks = file.execute("SELECT id FROM tasks WHERE alarm IS NOT 'drop'").fetchall()
            tags = file.execute("SELECT json_extract(rest, '$.durable_tag') FROM tasks").fetchall()
            large = file.execute("SELECT id FROM payloads EXCEPT SELECT id FROM tasks").fetchall()
            notes = file.execute("SELECT name FROM notes").fetchall()
        lasting = tuple(f"own {tag} " for (tag,) in tags)
        kept = [n for (n,) in notes if n.split()[0] not in _LASTING and not n.startswith(lasting)]
        return [task_id for (task_id,) in tasks + large] + kept

    def start_afresh(self):
        for old in self._folder.iterdir():
            shutil.rmtree(old)
        self._path = Path(tempfile.mkdtemp(dir=self._folder), "tasks.db")
        self.settings = {"STORE": f"sqlite:///{self._path}"}
        self._store = store_of(Conqueue(**self.settings))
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

        return self._store.read(read)

    def slots(self):
        states = {key: self._store.read(lanes.state_of, "jobs", digest(key)) for key in "ab"}
        return {key: state.slots for key, state in states.items()}

    @contextmanager
    def _after_the_first_call(self, error):
        real, errors = SqliteStore.transact, [error]

        def transact(*arguments, **named):
            value = real(*arguments, **named)
            if errors and named["writes"]:
                raise errors.pop()
            return value

        with mock.patch.object(SqliteStore, "transact", transact):
            yield
        assert not errors
