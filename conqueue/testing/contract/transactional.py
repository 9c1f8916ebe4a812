"""The harness of any `TransactionalStore`. It reaches the database only through `transact`."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from itertools import product
from typing import Any, NoReturn, cast, get_args
from unittest import mock

import pytest

from conqueue import Conqueue, Status, Task
from conqueue.lib.names import ENDINGS_SUFFIX
from conqueue.store import LostReply, TaskRecord, Transaction, TransactionalStore
from conqueue.store.records import Alarm
from conqueue.store.transactional import unhandled
from conqueue.store.transactional.declaring import Worker
from conqueue.store.transactional.upkeep import TransactionalUpkeep
from conqueue.store.transactional.work import ALL, Work
from conqueue.testing.contract.harness import Harness

# Notes that stay for good, or go by themselves.
_LASTING = {"queue", "tally", "pulse", "departures", "function", "retried"}
_LASTING |= {"review", "rate", "used", "suspected", "finished", "finished_until"}


class _Died(Exception):
    pass


class TransactionalHarness(Harness):
    def __init__(self, settings: Mapping[str, Any]) -> None:
        super().__init__(settings)
        self._store = cast(TransactionalStore, Conqueue(**settings)._backend.store)

    def close(self) -> None:
        self._store.close()

    def expire_lease(self, lease: str) -> None:
        def expire(work: Work) -> None:
            own = work.get(name := f"worker {lease.rpartition('.')[0]}", Worker) or Worker()
            own.leases[lease] = 1
            work.put(name, own)
            work.put("pulse", (work.now, 0))

        self._store.change_by(expire)

    @contextmanager
    def started_ago(self, seconds: float) -> Iterator[None]:
        make = TransactionalUpkeep.__init__

        def make_older(upkeep: TransactionalUpkeep, *arguments: Any) -> None:
            make(upkeep, *arguments)
            upkeep._started_at -= seconds

        with mock.patch.object(TransactionalUpkeep, "__init__", make_older):
            yield

    def backdate(self, task: Task[Any], moment: str, ms: int) -> None:
        def backdate(work: Work) -> None:
            record = cast(TaskRecord, work.task(task.id))
            unhandled.leave(work, record)
            setattr(record, f"{moment}_ms", getattr(record, f"{moment}_ms") - ms)
            if record.status != "failed":
                unhandled.join(work, record)
            work.save(record)

        self._store.change_by(backdate)

    def kept_for_ms(self, task: Task[Any]) -> int | None:
        return self.lifetimes_ms(task.id)[0]

    def lifetimes_ms(self, task_id: str) -> list[int | None]:
        def read(work: Work) -> list[int | None]:
            task = work.stored_task(task_id)
            return [] if not task else [task.alarm_ms - work.now if task.alarm == "drop" else None]

        return self._store.read_by(read)

    def leftovers(self) -> list[str]:
        def read(work: Work, task_ids: list[str]) -> list[str]:
            tasks = [task for task in map(work.stored_task, task_ids) if task]
            own = tuple(f"own {task.durable_tag} " for task in tasks)
            notes = [name for name, _ in work.transaction.scan("a", "{", ALL, False)]
            kept = [n for n in notes if n.split()[0] not in _LASTING and not n.startswith(own)]
            return [task.id for task in tasks if task.alarm != "drop"] + kept

        return self._store.read_by(read, self.task_ids())

    def task_ids(self) -> list[str]:
        """It cannot find a task that has neither a rank nor an alarm. An override can."""

        def read(work: Work) -> list[str]:
            found = {i for one in get_args(Alarm) for _, i in work.transaction.alarms(one, ALL)}
            for name, _ in work.scan("queue ", object):
                for queue, status in product((name, name + ENDINGS_SUFFIX), get_args(Status)):
                    found.update(entry.id for entry in work.listed(queue, status, ALL))
            return sorted(found)

        return self._store.read_by(read)

    def push_raw(self, queue: str, *items: str | bytes) -> NoReturn:
        pytest.skip("Raw pushes are a feature of Redis's lists.")

    def resending(self, meanwhile: object = None) -> NoReturn:
        pytest.skip("A TransactionalStore never sends an add again.")

    @contextmanager
    def losing_a_reply(self) -> Iterator[None]:
        with self._after_the_first_write(LostReply("The commit may have failed.")):
            yield

    @contextmanager
    def dying_after_a_call(self) -> Iterator[None]:
        with pytest.raises(_Died), self._after_the_first_write(_Died()):
            yield

    @contextmanager
    def losing_writes(self) -> Iterator[None]:
        """As when a backup is put back."""
        real, backup = type(self._store).transact, _Backup()

        def transact(store: TransactionalStore, work: Callable[..., Any], **named: Any) -> Any:
            return real(store, lambda transaction: work(backup.watch(transaction)), **named)

        with mock.patch.object(type(self._store), "transact", transact):
            yield
        self._store.transact(backup.put_back, writes=True, patience=10)

    @contextmanager
    def _after_the_first_write(self, error: Exception) -> Iterator[None]:
        real, errors = type(self._store).transact, [error]

        def transact(*arguments: Any, **named: Any) -> Any:
            value = real(*arguments, **named)
            if errors and named["writes"]:
                raise errors.pop()
            return value

        with mock.patch.object(type(self._store), "transact", transact):
            yield
        assert not errors


class _Backup:
    """Each task and note as it was before its first change."""

    def __init__(self) -> None:
        self._tasks: dict[str, TaskRecord | None] = {}
        self._notes: dict[str, bytes | None] = {}

    def watch(self, real: Transaction) -> Transaction:
        """It has none of the real one's shortcuts, so every write comes through these three."""

        def save(task: TaskRecord) -> None:
            self._tasks.setdefault(task.id, real.load(task.id))
            real.save(task)

        def remove(task_id: str) -> None:
            self._tasks.setdefault(task_id, real.load(task_id))
            real.remove(task_id)

        def put(name: str, value: bytes | None) -> None:
            self._notes.setdefault(name, real.get(name))
            real.put(name, value)

        methods = {
            name: getattr(real, name) for name in ("now_ms", *Transaction.__abstractmethods__)
        }
        methods |= {"save": save, "remove": remove, "put": put}
        watched = type("Watched", (Transaction,), {n: staticmethod(m) for n, m in methods.items()})
        return cast(Transaction, watched())

    def put_back(self, transaction: Transaction) -> None:
        for task_id in filter(transaction.load, self._tasks):
            transaction.remove(task_id)
        for task in filter(None, self._tasks.values()):
            transaction.save(task)
        for name, value in self._notes.items():
            transaction.put(name, value)
