"""A conqueue store that keeps everything in one file, which processes share under a lock."""

import errno
import fcntl
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

from msgspec import Struct
from msgspec.msgpack import decode, encode

from conqueue import ConfigError, StoreError
from conqueue.store import (
    Entry,
    Full,
    LostReply,
    Settings,
    TaskRecord,
    Transaction,
    TransactionalStore,
)

T = TypeVar("T")


class Row(Struct, array_like=True):
    """The fields that a task is found by, and the whole task, which only `load` decodes."""

    id: str
    queue: str
    status: str
    rank: int | None
    place: int
    alarm: str | None
    alarm_ms: int
    record: bytes


class Data(Struct):
    """All that the file holds."""

    tasks: dict[str, Row] = {}
    notes: dict[str, bytes] = {}


class FileTransaction(Transaction):
    """Works on the file's data in memory. It has no indexes, so a search reads every task."""

    def __init__(self, data: Data) -> None:
        self.tasks, self.notes = data.tasks, data.notes

    def load(self, task_id: str) -> TaskRecord | None:
        row = self.tasks.get(task_id)
        return decode(row.record, type=TaskRecord) if row else None

    def save(self, task: TaskRecord) -> None:
        keys = task.id, task.queue, task.status, task.rank, task.place, task.alarm, task.alarm_ms
        self.tasks[task.id] = Row(*keys, record=encode(task))

    def remove(self, task_id: str) -> None:
        self.tasks.pop(task_id, None)

    def places(self) -> tuple[int, int]:
        places = [task.place for task in self.tasks.values()]
        return min(places, default=0), max(places, default=0)

    def _entries(self, queue: str, status: str) -> list[Entry]:
        return [
            Entry(task.rank, task.place, task.id)
            for task in self.tasks.values()
            if task.queue == queue and task.status == status and task.rank is not None
        ]

    def listed(
        self, queue: str, status: str, after: tuple[int, int], limit: int, skip: int = 0
    ) -> list[Entry]:
        found = sorted(e for e in self._entries(queue, status) if (e.rank, e.place) > after)
        return found[skip:][:limit]

    def count(self, queue: str, status: str) -> int:
        return len(self._entries(queue, status))

    def alarms(self, alarm: str, limit: int) -> list[tuple[int, str]]:
        found = sorted((t.alarm_ms, t.place, t.id) for t in self.tasks.values() if t.alarm == alarm)
        return [(alarm_ms, task_id) for alarm_ms, _, task_id in found[:limit]]

    def get(self, name: str) -> bytes | None:
        return self.notes.get(name)

    def put(self, name: str, value: bytes | None) -> None:
        if value is None:
            self.notes.pop(name, None)
        else:
            self.notes[name] = value

    def scan(self, start: str, end: str, limit: int, backwards: bool) -> list[tuple[str, bytes]]:
        names = sorted((name for name in self.notes if start <= name < end), reverse=backwards)
        return [(name, self.notes[name]) for name in names[:limit]]


class FileStore(TransactionalStore):
    # Every part would work. It has only two, to show a store that lacks some.
    parts = frozenset({"priority", "unique"})

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        if not (folder := os.environ.get("FILE_STORE_FOLDER")):
            raise ConfigError("Set FILE_STORE_FOLDER to the folder in which to keep tasks.")
        self.path = Path(folder).absolute() / f"{settings.prefix.encode().hex()}.tasks"
        self.title = f"The file {self.path}"

    def transact(self, work: Callable[[Transaction], T], *, writes: bool, patience: float) -> T:
        try:
            with self._locked(patience):
                old = self.path.read_bytes() if self.path.exists() else encode(Data())
                data = decode(old, type=Data)
                result = work(FileTransaction(data))  # if it raises, the file stays as it was
                if writes and (new := encode(data)) != old:
                    self._commit(new)
                return result
        except OSError as error:
            kind = Full if error.errno in (errno.ENOSPC, errno.EDQUOT) else StoreError
            raise kind(f"{self.title} cannot be used: {error}. Check its folder.") from error

    @contextmanager
    def _locked(self, patience: float) -> Iterator[None]:
        deadline = time.monotonic() + patience
        with open(self.path.with_suffix(".lock"), "a") as lock:
            while True:
                try:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                except BlockingIOError:
                    if time.monotonic() > deadline:
                        raise StoreError(f"{self.title} stayed locked. Try again.") from None
                    time.sleep(0.002)
            try:
                yield
            finally:
                fcntl.flock(lock, fcntl.LOCK_UN)  # closing is not enough: a fork may have a copy

    def _commit(self, content: bytes) -> None:
        with open(draft := self.path.with_suffix(".new"), "wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, self.path)
        try:  # the new name outlasts a power cut only once the folder is synced
            folder = os.open(self.path.parent, os.O_RDONLY)
            try:
                os.fsync(folder)
            finally:
                os.close(folder)
        except OSError as error:
            raise LostReply(f"{self.title} was not synced: {error}. Check its disk.") from error
