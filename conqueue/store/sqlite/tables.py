"""The file's tables, and a `Transaction` on them.

A task's row has a column for each field of a plain task, and all its other fields as JSON in
`rest`. So for a plain task that is NULL, and whole batches of them move with one statement.
SQLite writes a whole row for any change to it, so a large payload has a row of its own, and leaves
an empty one in its task's.
"""

import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from functools import lru_cache
from itertools import count, repeat, takewhile
from operator import attrgetter, itemgetter
from typing import Any

import msgspec
from msgspec.structs import replace

from conqueue.lib.codec import dump
from conqueue.lib.outcomes import function_of_result
from conqueue.lib.records import Status
from conqueue.store.contract import Glance
from conqueue.store.records import GROUP, Alarm, TaskRecord
from conqueue.store.transactional.transaction import Entry, PlainTask, Transaction

VERSION = 1
SCHEMA = """
CREATE TABLE {tasks} (
    place    INTEGER PRIMARY KEY,
    id       TEXT NOT NULL UNIQUE,
    queue    TEXT NOT NULL,
    status   TEXT NOT NULL,
    rank     INTEGER,
    alarm    TEXT,
    alarm_ms INTEGER NOT NULL DEFAULT 0,
    kind     INTEGER NOT NULL,
    priority INTEGER NOT NULL,
    added_ms INTEGER NOT NULL,
    ready_ms INTEGER NOT NULL,
    claim    TEXT,
    attempts INTEGER NOT NULL DEFAULT 0,
    ended_ms INTEGER,
    options  TEXT,
    meta     TEXT,
    rest     TEXT,
    result   BLOB,
    payload  BLOB
);
CREATE INDEX {tasks}_listed ON {tasks} (queue, status, rank) WHERE rank IS NOT NULL;
CREATE INDEX {tasks}_alarms ON {tasks} (alarm, alarm_ms) WHERE alarm IS NOT NULL;
CREATE TABLE {payloads} (id TEXT NOT NULL UNIQUE, payload BLOB NOT NULL);
CREATE TABLE {notes} (name TEXT NOT NULL UNIQUE, value BLOB NOT NULL)
"""
_FIELDS = TaskRecord.__struct_fields__[: TaskRecord.__struct_fields__.index("result") + 1]
_COLUMNS = ", ".join(_FIELDS)
_SAVE = f"REPLACE INTO {{tasks}} (rest, {_COLUMNS}) VALUES (?{', ?' * len(_FIELDS)})"
_WITHOUT_COLUMNS = {name: getattr(TaskRecord(), name) for name in _FIELDS}
_NEW_COLUMNS = "queue, status, rank, kind, priority, added_ms, ready_ms, options, meta"
_ADD_ONE = (
    f"INSERT INTO {{tasks}} (id, payload, {_NEW_COLUMNS}) SELECT ?{', ?' * 10}"
    " FROM {notes} WHERE name = 'queue ' || ?3 AND NOT EXISTS"
    " (SELECT 1 FROM {notes} WHERE name >= 'asleep ' AND name < 'asleep!')"
)
_columns_of, _new_columns_of = attrgetter(*_FIELDS), attrgetter(*_NEW_COLUMNS.split(", "))
_read_rest = msgspec.json.Decoder(TaskRecord).decode
SMALL_BYTES = 4096
_LAST_PLACE = 2**62
_FEW_QUEUES, _QUEUES_AT_ONCE = 16, 250


class _Error(msgspec.Struct, gc=False):
    type: str
    message: str


class _Searched(msgspec.Struct, gc=False):
    """The little of `rest` that a search reads."""

    key: str = ""
    errors: tuple[_Error, ...] = ()


_read_searched = msgspec.json.Decoder(_Searched).decode


@lru_cache(maxsize=1024)
def for_prefix(statement: str, prefix: str) -> str:
    """Each PREFIX has tables of its own. SQLite's names ignore case, hence the hex."""
    suffix = "" if prefix == "conqueue" else f"_{prefix.encode().hex()}"
    return statement.format_map({name: name + suffix for name in ("tasks", "payloads", "notes")})


class Tables(Transaction):
    def __init__(self, connection: sqlite3.Connection, prefix: str) -> None:
        self._connection, self._prefix = connection, prefix
        self._large: dict[str, bytes] = {}  # by id, the large payloads that it has read or written

    def load(self, task_id: str) -> TaskRecord | None:
        return self.peek(task_id, -1)

    def peek(self, task_id: str, payload_bytes: int) -> TaskRecord | None:
        rows = self._rows(f"SELECT rest, {_COLUMNS} FROM {{tasks}} WHERE id = ?", task_id)
        if not rows:
            return None
        rest, *values = rows[0]
        task = replace(_read_rest(rest or "{}"), **dict(zip(_FIELDS, values, strict=True)))
        if task.result:
            task.type = function_of_result(task.result)
        if task.payload == b"":
            [(row,)] = self._rows("SELECT rowid FROM {payloads} WHERE id = ?", task_id)
            table = for_prefix("{payloads}", self._prefix)
            with self._connection.blobopen(table, "payload", row, readonly=True) as blob:
                task.payload = self._large[task_id] = blob.read(payload_bytes)
        return task

    def save(self, task: TaskRecord) -> None:
        if task.payload is not None and not 0 < len(task.payload) <= SMALL_BYTES:
            if self._large.get(task.id) is not task.payload:
                self._run("REPLACE INTO {payloads} VALUES (?, ?)", task.id, task.payload)
            self._large[task.id], task = task.payload, replace(task, payload=b"")
        elif self._large.pop(task.id, None) is not None:
            self._run("DELETE FROM {payloads} WHERE id = ?", task.id)
        own_type = None if task.result else task.type  # a result has it, so the task stays plain
        rest = msgspec.json.encode(replace(task, type=own_type, **_WITHOUT_COLUMNS)).decode()
        self._run(_SAVE, None if rest == "{}" else rest, *_columns_of(task))

    def remove(self, task_id: str) -> None:
        self._run("DELETE FROM {tasks} WHERE id = ?", task_id)
        self._run("DELETE FROM {payloads} WHERE id = ?", task_id)
        self._large.pop(task_id, None)

    def places(self) -> tuple[int, int]:
        [(lowest, highest)] = self._rows(
            "SELECT (SELECT min(place) FROM {tasks}), (SELECT max(place) FROM {tasks})"
        )
        return lowest or 0, highest or 0

    def listed(
        self, queue: str, status: Status, after: tuple[int, int], limit: int, skip: int = 0
    ) -> list[Entry]:
        """The index ends with the place, but SQLite seeks by that only within one rank."""
        start = "SELECT rank, place, id FROM {tasks} WHERE queue = ?1 AND status = ?2 AND rank"
        statement = f"{start} > ?3 AND ?4 ORDER BY rank, place LIMIT ?5 OFFSET ?6"
        if after[1] < _LAST_PLACE:
            statement = f"{start} = ?3 AND place > ?4 UNION ALL {statement.replace(' AND ?4', '')}"
        return [*map(Entry._make, self._rows(statement, queue, status, *after, limit, skip))]

    def count(self, queue: str, status: Status) -> int:
        statement = "SELECT count(*) FROM {tasks} WHERE queue = ? AND status = ? AND rank NOTNULL"
        return int(self._rows(statement, queue, status)[0][0])

    def alarms(self, alarm: Alarm, limit: int) -> list[tuple[int, str]]:
        statement = "SELECT alarm_ms, id FROM {tasks} WHERE alarm = ? ORDER BY alarm_ms, place"
        return self._rows(f"{statement} LIMIT ?", alarm, limit)

    def get(self, name: str) -> bytes | None:
        rows = self._rows("SELECT value FROM {notes} WHERE name = ?", name)
        return rows[0][0] if rows else None

    def put(self, name: str, value: bytes | None) -> None:
        if value is None:
            self._run("DELETE FROM {notes} WHERE name = ?", name)
        else:
            statement = (
                "INSERT INTO {notes} VALUES (?1, ?2) ON CONFLICT (name) DO UPDATE SET value = ?2"
            )
            self._run(statement, name, value)

    def scan(self, start: str, end: str, limit: int, backwards: bool) -> list[tuple[str, bytes]]:
        statement = "SELECT name, value FROM {notes} WHERE name >= ? AND name < ? ORDER BY name"
        return self._rows(
            statement + (" DESC LIMIT ?" if backwards else " LIMIT ?"), start, end, limit
        )

    def scan_page(self, start: str, end: str, limit: int, skip: int) -> list[tuple[str, bytes]]:
        statement = "SELECT name, value FROM {notes} WHERE name >= ? AND name < ? ORDER BY name"
        return self._rows(f"{statement} LIMIT ? OFFSET ?", start, end, limit, skip)

    def kept(self, after: int, limit: int) -> list[Entry]:
        statement = (
            "SELECT 0, place, id FROM {tasks} WHERE place > ? AND alarm IS NOT 'drop' AND"
            " (kind = ? OR status IN ('succeeded', 'cancelled', 'expired')) ORDER BY place LIMIT ?"
        )
        return [*map(Entry._make, self._rows(statement, after, GROUP, limit))]

    def glances(self, entries: Sequence[Entry]) -> Iterator[tuple[int | None, Glance]]:
        rows = self._run(
            "SELECT ended_ms, task.id, kind, coalesce(meta, ''), CAST(rest AS BLOB),"
            " CASE payload WHEN x'' THEN (SELECT payload FROM {payloads} WHERE id = task.id)"
            " ELSE payload END FROM json_each(?) CROSS JOIN {tasks} AS task ON place = value",
            dump([entry.place for entry in entries]).decode(),
        )
        with closing(rows):
            for ended_ms, task_id, kind, meta, rest, payload in rows:
                own = _read_searched(rest or b"{}")
                error = f"{own.errors[-1].type}: {own.errors[-1].message}" if own.errors else ""
                yield ended_ms, Glance(task_id, kind, payload or b"", "", own.key, meta, error)

    def save_new(self, first: TaskRecord, ids: Sequence[str], payloads: Sequence[bytes]) -> None:
        if max(map(len, payloads)) > SMALL_BYTES:
            return super().save_new(first, ids, payloads)
        statement = (
            f"INSERT INTO {{tasks}} (place, id, payload, {_NEW_COLUMNS}) VALUES (?{', ?' * 11})"
        )
        rows = zip(count(first.place), ids, payloads, *map(repeat, _new_columns_of(first)))
        self._connection.executemany(for_prefix(statement, self._prefix), rows)
        return None

    def add_unless_awaited(self, task: TaskRecord) -> bool:
        """A small plain task, in one statement, if its queue is known and no child needs waking."""
        return bool(self._run(_ADD_ONE, task.id, task.payload, *_new_columns_of(task)).rowcount)

    def with_queued(self, queues: Sequence[str]) -> Iterable[str]:
        return queues if len(queues) <= _FEW_QUEUES else self._sift(queues)

    def claim_plain(
        self, queue: str, rank: int, limit: int, claim: str, number: int
    ) -> Sequence[PlainTask]:
        rows = self._run(
            "SELECT place, CAST(id AS BLOB), kind, "
            " CASE WHEN rest IS NULL THEN payload END,"
            " options, meta FROM {tasks}"
            " WHERE queue = ? AND status = 'queued' AND rank = ? ORDER BY place LIMIT ?",
            *(queue, rank, limit),
        )
        taken = [*takewhile(itemgetter(3), rows)]
        rows.close()
        if taken:
            self._run(
                "UPDATE {tasks} SET status = 'running', rank = ?, claim = ?"
                " WHERE queue = ? AND status = 'queued' AND rank = ? AND place <= ?",
                *(number, claim, queue, rank, taken[-1][0]),
            )
        return taken

    def finish_plain(
        self, claim: str, results: Sequence[Sequence[bytes]], now_ms: int, drop_ms: int
    ) -> int:
        statement = (
            "UPDATE {tasks} SET status = 'succeeded', rank = NULL, payload = NULL, attempts = 1,"
            " alarm = 'drop', alarm_ms = ?, ended_ms = ?, result = ?"
            " WHERE claim = ? AND status = 'running' AND rest IS NULL AND payload != x'' AND place"
        )
        places, values = zip(*results, strict=True)
        if len(set(values)) == 1:  # as when handlers return nothing
            listed = f"[{b','.join(places).decode()}]"
            statement += " IN (SELECT value FROM json_each(?))"
            return self._run(statement, drop_ms, now_ms, values[0], claim, listed).rowcount
        rows = zip(repeat(drop_ms), repeat(now_ms), values, repeat(claim), map(int, places))
        statement = for_prefix(f"{statement} = ?", self._prefix)
        return self._connection.executemany(statement, rows).rowcount

    def drop_plain(self, now_ms: int, limit: int) -> int:
        return self._run(
            "DELETE FROM {tasks} WHERE rest IS NULL AND place IN (SELECT place FROM {tasks}"
            " WHERE alarm = 'drop' AND alarm_ms <= ? ORDER BY alarm_ms LIMIT ?)",
            *(now_ms, limit),
        ).rowcount

    def _sift(self, queues: Sequence[str]) -> Iterator[str]:
        statement = (
            "SELECT value FROM json_each(?) WHERE EXISTS"
            " (SELECT 1 FROM {tasks} WHERE queue = value AND status = 'queued' AND rank NOTNULL)"
        )
        for start in range(0, len(queues), _QUEUES_AT_ONCE):
            some = dump(queues[start : start + _QUEUES_AT_ONCE]).decode()
            yield from (queue for (queue,) in self._rows(statement, some))

    def _run(self, statement: str, *values: object) -> sqlite3.Cursor:
        return self._connection.execute(for_prefix(statement, self._prefix), values)

    def _rows(self, statement: str, *values: object) -> list[Any]:
        return self._run(statement, *values).fetchall()
