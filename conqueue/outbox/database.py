"""What the outbox needs from a database, whichever library reaches it."""

import hashlib
import socket
from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from conqueue.lib.exceptions import ConfigError, StoreError
from conqueue.lib.loops import Caller

TABLE_NAME = "conqueue_outbox"
# A condition for PostgreSQL that is always true, and makes the commit wait for the disk.
# A delete that a crash undid could bring back a row that the store has forgotten.
DURABLY = (
    "(SELECT CASE current_setting('synchronous_commit') "
    "WHEN 'off' THEN set_config('synchronous_commit', 'on', true) ELSE '' END) IS NOT NULL"
)


class Row(NamedTuple):
    """The table's columns. Tasks of several apps may share it, each under its own `prefix`."""

    seq: int  # rises with each insert, but commits come in any order
    token: str  # this row's alone; also the task's id, unless that is a user's own
    task_id: str
    queue: str
    kind: str
    payload: str
    options: str  # JSON, or "" for none
    size: int  # of the payload and the options
    added_ms: int  # by the producer's clock
    error: str | None  # why it was *refused*, if the relay could not add it


class Database(ABC):
    """Its library's errors come out as StoreError.

    For a relay, each method is one statement that commits by itself. A worker that froze before a
    separate COMMIT would keep its locks, and stop every other relay.
    """

    title: str  # for messages; it has no password
    identity: str  # from `identify`
    how_to_create: str  # the table, as a sentence

    @property
    def lacks_table(self) -> str:
        return f"{self.title} has no table {TABLE_NAME}. {self.how_to_create}"

    def explain(self, cause: BaseException) -> StoreError:
        """From the driver's own error."""
        if says_table_is_missing(cause):
            return StoreError(self.lacks_table)
        words = " ".join(str(cause).split()) or type(cause).__name__
        return StoreError(f"{self.title}, which has the outbox, failed: {words:.500}")

    @abstractmethod
    def select(
        self, columns: Sequence[str], prefix: str, *, refused: bool, after: int, count: int
    ) -> Sequence[Sequence[Any]]:
        """The first of the rows that come after that `seq`, and were or were not refused."""

    @abstractmethod
    def find(self, prefix: str, task_id: str) -> Row | None: ...

    @abstractmethod
    def tokens(self, first: int, last: int) -> set[str]:
        """Of the rows with a `seq` in that range."""

    @abstractmethod
    def count(self, prefix: str, *, refused: bool) -> int: ...

    @abstractmethod
    def delete(self, first: int, last: int, tokens: Collection[str]) -> None:
        """Those rows of the range. They must not come back, even if the server then crashes."""

    @abstractmethod
    def refuse(self, row: Row, reason: str) -> None: ...

    @abstractmethod
    def create(self) -> bool:
        """Make the table. False if it was there."""

    @abstractmethod
    def close(self) -> None:
        """It connects again if it is used again."""


class Transaction(ABC):
    """An application's, as an add joins it."""

    root: object = None  # the same for all adds that join one transaction

    @abstractmethod
    def insert(self, rows: Sequence[dict[str, Any]]) -> None:
        """By column, and in order. Apart from a missing table, errors pass as they are."""

    @property
    @abstractmethod
    def is_open(self) -> bool:
        """Whether the one that had the insert is still to commit or roll back."""

    @property
    @abstractmethod
    def is_callers(self) -> bool:
        """Whether this thread made the insert, and so would block the commit if it waited."""

    @abstractmethod
    def database(self, *, inside: bool) -> Database:
        """With `inside`, through the insert's own connection, if that is still open."""


def check_is_awaited(caller: Caller | None) -> None:
    """Before an insert for a coroutine."""
    if caller and not caller.is_waiting:
        raise ConfigError("The add was cancelled, and its transaction may have ended.")


def identify(host: str | None, port: object, name: object) -> str:
    """Workers that relay from one database should agree on this, but nothing is lost if not."""
    is_local = not host or host.startswith(("/", "127.")) or host in ("localhost", "::1")
    place = f"{socket.gethostname() if is_local else ''} {host or ''} {port or ''} {name}"
    return hashlib.sha256(place.encode()).hexdigest()[:16]


def says_table_is_missing(error: BaseException) -> bool:
    """Drivers have no class in common for it. PostgreSQL's words depend on its locale."""
    state = getattr(error, "sqlstate", None) or getattr(error, "pgcode", None)
    return state == "42P01" or f"no such table: {TABLE_NAME}" in str(error)
