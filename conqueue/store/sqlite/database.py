"""This process's one connection to the file, which its threads take turns to use.

SQLite's locks belong to a process, and a child that inherited a connection would believe that it
held its parent's. So every connection is closed before a fork, and opened again when it is needed.
"""

import math
import os
import random
import sqlite3
import sys
import threading
import time
import weakref
from collections.abc import Callable
from contextlib import ExitStack, suppress
from errno import EDQUOT, ENOSPC
from typing import NamedTuple, TypeVar

from conqueue.lib.exceptions import StoreError, not_unicode
from conqueue.store.contract import Full, LostReply, Refusal
from conqueue.store.sqlite.tables import SCHEMA, VERSION, Tables, for_prefix

T = TypeVar("T")
APPLICATION_ID = int.from_bytes(b"cnqu")
_PRAGMAS = (
    "synchronous = FULL",  # a commit survives a power cut
    "fullfsync = ON",  # also on macOS
    "secure_delete = FAST",  # some builds would write every freed page again
    "wal_autocheckpoint = 2000",  # pages
)
_LOG_BYTES, _TRIM_SECONDS = 16 * 1024 * 1024, 0.02
_HASTY_SECONDS = 0.00005
_FORBIDDEN = (sqlite3.SQLITE_READONLY, sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_PERM)
_BUSY = (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED, sqlite3.SQLITE_PROTOCOL)


class _Open(NamedTuple):
    connection: sqlite3.Connection
    inode: int
    witness: int  # a descriptor that was opened with the connection's, and is closed with them
    witnessed: os.stat_result


class Database:
    def __init__(self, path: str, prefix: str, title: str, pool_size: int) -> None:
        self._path, self._prefix, self._title = path, prefix, title
        self._lock = threading.Lock()
        self._open: _Open | None = None
        self._is_cut_off = False
        self._pool_size = pool_size
        self._refused_since = 0.0  # if this process has not written since
        self._pausing: set[int] = set()  # threads
        self._trim_at, self._trim_misses = 0.0, 0
        self._copied: int | None = None  # pages of the log, at the last look since it grew long
        _forks.watch(self)

    def run(self, work: Callable[[Tables], T], begin: str | None, patience: float) -> T:
        """With no `begin`, `work` is one statement. SQLite's own wait for a lock is too coarse."""
        started = None
        while True:
            if self._lock.acquire(timeout=patience):
                try:
                    value = self._try(work, begin)
                    self._refused_since = self._refused_since if begin == "BEGIN" else 0.0
                    return value
                except sqlite3.Error as error:
                    if getattr(error, "sqlite_errorcode", 0) & 255 not in _BUSY:
                        raise self._explain(error) from None
                except OSError as error:
                    raise self._explain(error) from None
                except UnicodeEncodeError as error:
                    raise not_unicode(error) from None
                finally:
                    self._lock.release()
            else:
                patience = 0
            started = started or time.monotonic()
            if time.monotonic() - started >= patience:
                raise StoreError(
                    f"{self._title} is locked by another process or thread, which does not let go. "
                    "Look for one that is frozen, or a sqlite3 shell with an open transaction."
                )
            self._pause(patience)

    def __del__(self) -> None:
        self._close()

    def close(self) -> None:
        with self._lock:
            self._close()

    @property
    def is_cut_off(self) -> bool:
        """Whether a handler has closed its descriptors, whose numbers may be another file's now.

        To use the connection then, or even to close it, could damage both files.
        """
        if (opened := self._open) and not self._is_cut_off:
            try:
                is_gone = not os.path.samestat(os.fstat(opened.witness), opened.witnessed)
            except OSError:
                is_gone = True
            if is_gone and self._open is opened:  # or else another thread has closed it, to fork
                self._is_cut_off = True
        return self._is_cut_off

    def _pause(self, patience: float) -> None:
        """Between two tries for the lock. Each try takes CPU from the process that holds it.

        Callers with little patience are children, which come back by themselves. So that they
        starve neither the holder nor the renewals of leases, all of a pool's together try about as
        often as one would. So do all the threads of a process.
        """
        self._refused_since = since = self._refused_since or time.monotonic()
        waited = time.monotonic() - since
        self._pausing.add(thread := threading.get_ident())
        try:
            if patience < 1:
                longest = 0.2 if waited < 1 else 0.03  # it may hold outcomes, and has had bad luck
                seconds = min(0.0005 + 2 * waited, 0.006 * self._pool_size, longest)
            else:
                seconds = min(min(0.0005 + waited / 20, 0.01) * len(self._pausing), 1)
            time.sleep(random.uniform(0.3, 1) * seconds)
        finally:
            self._pausing.discard(thread)

    def _try(self, work: Callable[[Tables], T], begin: str | None) -> T:
        connection = self._connect()
        if begin != "BEGIN" and time.monotonic() >= self._trim_at:
            self._trim_log(connection)
        if not begin:
            return work(Tables(connection, self._prefix))
        try:
            with _haste:
                connection.execute(begin)
                value = work(Tables(connection, self._prefix))
                connection.execute("COMMIT")
            return value
        finally:
            if connection.in_transaction:
                connection.rollback()

    def _trim_log(self, connection: sqlite3.Connection) -> None:
        """SQLite starts its log afresh only at a quiet moment, and under load there is none.

        This makes one: it stops every writer until the reads have ended. If they outlast its wait,
        it tries less often.
        """
        started = time.monotonic()
        with suppress(FileNotFoundError):
            if not (excess := os.stat(f"{self._path}-wal").st_size // _LOG_BYTES):
                self._copied = None
            elif self._reads_are_short(connection):
                try:
                    connection.execute(f"PRAGMA busy_timeout = {min(250 * excess, 1000)}")
                    [(is_busy, _, _)] = connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
                finally:
                    connection.execute("PRAGMA busy_timeout = 0")
                self._trim_misses = min(self._trim_misses + 1, 100) if is_busy else 0
        now = time.monotonic()
        self._trim_at = now + _TRIM_SECONDS + (now - started) * self._trim_misses

    def _reads_are_short(self, connection: sqlite3.Connection) -> bool:
        """To wait for a long read, such as a backup, would stop the writers for nothing.

        The log is copied to the file only up to where the oldest read began, so that point shows
        whether the read has ended since the last look. Looking stops nobody.
        """
        [(is_busy, pages, copied)] = connection.execute("PRAGMA wal_checkpoint(PASSIVE)")
        if is_busy:  # another process is copying
            return False
        before, self._copied = self._copied, copied
        return copied == pages or before not in (None, copied)

    def _connect(self) -> sqlite3.Connection:
        if self.is_cut_off:
            raise Refusal(f"{self._title} is out of reach: this process closed its descriptors.")
        try:  # what went to a file that has been deleted or replaced would be lost
            if self._open and os.stat(self._path).st_ino == self._open.inode:
                return self._open.connection
        except FileNotFoundError:
            pass
        self._close()
        with suppress(FileExistsError):  # SQLite gives its other files the same permissions
            os.close(os.open(self._path, os.O_CREAT | os.O_EXCL, 0o600))
        with ExitStack() as undo:
            inode, witness = os.stat(self._path).st_ino, _new_witness()
            undo.callback(os.close, witness)
            connection = sqlite3.connect(
                self._path, 0, isolation_level=None, check_same_thread=False
            )
            undo.callback(connection.close)
            self._prepare(connection)
            undo.pop_all()
        self._open = _Open(connection, inode, witness, os.fstat(witness))
        return connection

    def _prepare(self, connection: sqlite3.Connection) -> None:
        """It changes nothing in a file that is not ours."""
        has_tables = self._check(connection)
        if not has_tables:
            connection.execute("PRAGMA page_size = 1024")  # a commit writes whole pages
        if connection.execute("PRAGMA journal_mode = WAL").fetchone() != ("wal",):
            raise Refusal(f"{self._title} cannot keep a write-ahead log. Put it on a local disk.")
        for pragma in _PRAGMAS:
            connection.execute(f"PRAGMA {pragma}")
        if not has_tables:
            connection.execute("BEGIN IMMEDIATE")
            for statement in () if self._check(connection) else SCHEMA.split(";"):
                connection.execute(for_prefix(statement, self._prefix))
            connection.execute(f"PRAGMA application_id = {APPLICATION_ID}")
            connection.execute(f"PRAGMA user_version = {VERSION}")
            connection.execute("COMMIT")

    def _check(self, connection: sqlite3.Connection) -> bool:
        """Returns whether it has the tables of our prefix."""
        [(owner, version, has_any, has_ours)] = connection.execute(
            "SELECT application_id, user_version, EXISTS (SELECT 1 FROM sqlite_master),"
            " EXISTS (SELECT 1 FROM sqlite_master WHERE name = ?)"
            " FROM pragma_application_id, pragma_user_version",
            [for_prefix("{tasks}", self._prefix)],
        )
        if owner != APPLICATION_ID and (owner or version or has_any):
            raise Refusal(
                f"{self._title} is another program's database. Give conqueue a file of its own."
            )
        if version > VERSION:
            raise Refusal(
                f"{self._title} has schema {version}, and this release reads only {VERSION}. "
                "Upgrade conqueue."
            )
        return bool(has_ours)

    def _close(self) -> None:
        if self._open and not self.is_cut_off:
            opened, self._open = self._open, None
            opened.connection.close()
            os.close(opened.witness)

    def _explain(self, error: sqlite3.Error | OSError) -> StoreError:
        code, folder = getattr(error, "sqlite_errorcode", 0), os.path.dirname(self._path)
        if code == sqlite3.SQLITE_FULL or getattr(error, "errno", 0) in (ENOSPC, EDQUOT):
            return Full(f"{self._title} has no room, because its disk is full. Free some space.")
        if code == sqlite3.SQLITE_NOTADB:
            return Refusal(f"{self._title} is not a database. Give conqueue a file of its own.")
        if code & 255 == sqlite3.SQLITE_CORRUPT:
            return Refusal(f"{self._title} is damaged: {error}. Restore it from a backup.")
        if not os.path.isdir(folder):
            return Refusal(f"{self._title} cannot be made, since its folder does not exist.")
        words = error.strerror if isinstance(error, OSError) else error
        if isinstance(error, OSError) or code & 255 in _FORBIDDEN:
            return Refusal(
                f"{self._title} cannot be written: {words}. This user must be allowed to write to "
                "both that file and its folder."
            )
        if code & 255 == sqlite3.SQLITE_IOERR:
            kind = LostReply if code == sqlite3.SQLITE_IOERR_FSYNC else StoreError
            return kind(f"{self._title} failed: {words}. Its disk may be full, or at fault.")
        return StoreError(f"{self._title} failed: {words}.")


def _new_witness() -> int:
    """One end of a pipe, which no other file can be taken for."""
    reading, writing = os.pipe()
    os.close(writing)
    return reading


class _Haste:
    """Has busy threads give way sooner, while a transaction is open.

    Each statement lets go of the GIL, and would wait 5 ms to have it back, with the file locked.
    """

    def __init__(self) -> None:
        self._usual = sys.getswitchinterval()

    def __enter__(self) -> None:
        if not math.isclose(seconds := sys.getswitchinterval(), _HASTY_SECONDS, rel_tol=0.05):
            self._usual = seconds
            sys.setswitchinterval(_HASTY_SECONDS)

    def __exit__(self, *exception: object) -> None:
        sys.setswitchinterval(self._usual)


class _Forks:
    """Closes every connection before a fork, and lets none be opened until that is over."""

    def __init__(self) -> None:
        self._databases: weakref.WeakSet[Database] = weakref.WeakSet()
        self._held: list[Database] = []
        self._lock = threading.Lock()
        if hasattr(os, "register_at_fork"):
            go_on = self._go_on
            os.register_at_fork(before=self._stop, after_in_parent=go_on, after_in_child=go_on)

    def watch(self, database: Database) -> None:
        with self._lock:
            self._databases.add(database)

    def _stop(self) -> None:
        self._lock.acquire()
        for database in [*self._databases]:
            database._lock.acquire()
            self._held.append(database)
            database._close()

    def _go_on(self) -> None:
        while self._held:
            (database := self._held.pop())._pausing.clear()  # a child has none of those threads
            database._lock.release()
        self._lock.release()


_haste, _forks = _Haste(), _Forks()
