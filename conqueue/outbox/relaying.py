"""Moves an outbox's rows to the store, so that each becomes exactly one task.

A row is deleted only once the store has its task. The store remembers the row until it is known to
be gone, so a second try adds nothing, however late it comes. Progress is never tracked by `seq`,
since commits come out of order, and no row is locked, since a relay that hangs would keep the lock.
"""

from collections.abc import Callable
from itertools import accumulate, takewhile

from conqueue.lib.exceptions import ConfigError, PayloadError, QueueNameError
from conqueue.outbox.database import Database, Row
from conqueue.outbox.rows import prefix_of, read_row
from conqueue.store.contract import Arrival, Store

MOST_ROWS, _MOST_BYTES = 1000, 8 * 1024 * 1024
_MOST_REFUSED_ROWS = 100
_BEFORE_ALL = -1


class Mover:
    """For one thread. Its methods raise StoreError, for the store and for the database."""

    def __init__(self, store: Store, database: Database, tell: Callable[[Row, str], None]) -> None:
        """`tell` hears of each row that is refused, or refused for a new reason."""
        self.relay = store.relay(database.identity)
        self._database, self._prefix, self._tell = database, prefix_of(store), tell
        self._refused_after = _BEFORE_ALL

    def move(self) -> int:
        """Returns how many rows it dealt with. Only 0 says that none was left."""
        return len(self._move(refused=False, after=_BEFORE_ALL, most=MOST_ROWS))

    def retry_refused(self) -> None:
        """The next few, since what they lacked may be there by now."""
        rows = self._move(refused=True, after=self._refused_after, most=_MOST_REFUSED_ROWS)
        self._refused_after = rows[-1].seq if len(rows) == _MOST_REFUSED_ROWS else _BEFORE_ALL

    def first_token(self) -> str | None:
        found = self._database.select(
            ["token"], self._prefix, refused=False, after=_BEFORE_ALL, count=1
        )
        return found[0][0] if found else None

    def forget(self, age_seconds: float) -> bool:
        """Returns whether there may be more to forget."""
        return self.relay.forget(int(age_seconds * 1000), self._database.tokens)

    def _move(self, *, refused: bool, after: int, most: int) -> list[Row]:
        while rows := self._read(refused, after, most):
            arrivals, reasons = list[Arrival](), dict[str, str]()
            for row in rows:
                try:
                    arrivals.append(read_row(row))
                except (ConfigError, PayloadError, QueueNameError) as error:
                    reasons[row.token] = str(error)
            if (refusals := self.relay.add(arrivals)) is not None:
                self._settle(rows, reasons | refusals)
                break
        return rows

    def _read(self, refused: bool, after: int, most: int) -> list[Row]:
        select, prefix = self._database.select, self._prefix
        sizes = select(["size"], prefix, refused=refused, after=after, count=most)
        if not sizes:
            return []
        fitting = takewhile(_MOST_BYTES.__ge__, accumulate(size for (size,) in sizes))
        count = max(1, len([*fitting]))
        return [
            *map(Row._make, select(Row._fields, prefix, refused=refused, after=after, count=count))
        ]

    def _settle(self, rows: list[Row], reasons: dict[str, str]) -> None:
        if added := [row.token for row in rows if row.token not in reasons]:
            self._database.delete(rows[0].seq, rows[-1].seq, added)
        for row in rows if reasons else ():
            if (reason := reasons.get(row.token)) and reason != row.error:
                self._database.refuse(row, reason)
                self._tell(row, reason)
