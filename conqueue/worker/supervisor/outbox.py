"""Relays the outbox on a thread of the supervisor. It shares no lock or connection with the leases.

Of all workers, one leads and polls the table. The others ask for the lead twice a second, and now
and then look whether rows are stuck all the same. The supervisor's main loop calls the public
methods.
"""

import logging
import math
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from conqueue.lib.exceptions import StoreError
from conqueue.outbox.database import Database, Row
from conqueue.outbox.relaying import Mover
from conqueue.store.contract import Store

_POLL_SECONDS, _RETRY_SECONDS = 0.04, 0.5
_LEAD_MS, _ASK_SECONDS, _LOOK_SECONDS = 2000, 0.5, 5
_TIDY_SECONDS = 5  # between rounds of forgetting, and of retrying refused rows
_MEMORY_SECONDS = 10  # for which a row is remembered at least, in case the database fails over
_STUCK_SECONDS = 1
_REMINDER_SECONDS = 60


class OutboxRelay:
    def __init__(
        self, store: Store, database: Database, log: logging.Logger, *, burst: bool
    ) -> None:
        self.fatal_error: Exception | None = None
        self.emptied_at = -math.inf  # the start of the latest round that found no row
        self.moved_at = -math.inf  # the end of the latest that found some
        self._database, self._log, self._burst = database, log, burst
        self._mover = Mover(store, database, self._tell)
        self._leads = self._helps = False
        self._ask_at = self._look_at = self._tidy_at = 0.0
        self._first_token: str | None = None
        self._trouble: tuple[StoreError, float] | None = None  # with since when
        self._logged_at = 0.0
        self._busy, self._busy_since, self._fork_by = threading.Lock(), 0.0, 0.0
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._run, name="conqueue-outbox", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def lasting(self, seconds: float) -> StoreError | None:
        """A failure that has gone on for that long."""
        trouble = self._trouble
        return trouble[0] if trouble and time.monotonic() > trouble[1] + seconds else None

    @contextmanager
    def forking(self, seconds: float) -> Iterator[bool]:
        """As `Upkeep.forking`. A child must not inherit a lock that a driver holds in mid-call.

        A round that has taken long only waits for a server, and must not keep the pool empty.
        """
        self._fork_by = time.monotonic() + 4 * seconds
        is_between_rounds = self._busy.acquire(timeout=seconds)
        try:
            yield is_between_rounds or time.monotonic() > self._busy_since + _STUCK_SECONDS
        finally:
            if is_between_rounds:
                self._fork_by = 0
                self._busy.release()

    def stop(self) -> None:
        self._closing.set()

    def close(self) -> None:
        self.stop()
        self._thread.join(2 * _STUCK_SECONDS)

    def _run(self) -> None:
        try:
            seconds = 0.0
            while not self._closing.wait(seconds):
                while time.monotonic() < self._fork_by:
                    time.sleep(0.002)
                with self._busy:
                    self._busy_since = time.monotonic()
                    seconds = self._try_a_round()
            with self._busy, suppress(StoreError):  # the next leader does what is left
                self._leave()
        except Exception as error:
            self.fatal_error = error

    def _try_a_round(self) -> float:
        """Returns how long to wait for the next."""
        try:
            seconds = self._round()
        except StoreError as error:
            self._note(error)
            if self._leads:  # another worker may be able to reach the database
                self._leads, self._ask_at = False, 0
                with suppress(StoreError):
                    self._mover.relay.lead(0)
            self._look_at = 0  # so that only a round that has reached both counts as recovery
            return _RETRY_SECONDS
        if self._trouble:
            self._trouble = None
            self._log.info("The outbox is being relayed again")
        return seconds

    def _round(self) -> float:
        now = time.monotonic()
        if now >= self._ask_at:
            self._leads, self._ask_at = self._mover.relay.lead(_LEAD_MS), now + _ASK_SECONDS
        if not (self._leads or self._helps or self._burst):
            return self._stand_by(now)
        if self._mover.move():
            self.moved_at, seconds = time.monotonic(), 0.0
        else:
            self.emptied_at, self._helps, seconds = now, False, _POLL_SECONDS
        if now >= self._tidy_at and self._mover.forget(_MEMORY_SECONDS):
            return 0
        if now >= self._tidy_at:
            self._mover.retry_refused()
            self._tidy_at = now + _TIDY_SECONDS
        return seconds

    def _stand_by(self, now: float) -> float:
        """The leader may be relaying another database that goes by the same name."""
        if now >= self._look_at:
            before, self._first_token = self._first_token, self._mover.first_token()
            self._helps = bool(before) and before == self._first_token
            self._look_at = now + _LOOK_SECONDS
            self._database.close()
        return 0 if self._helps else _ASK_SECONDS

    def _leave(self) -> None:
        try:
            if self._leads and not self._trouble:
                self._mover.relay.lead(0)
        finally:
            self._database.close()

    def _note(self, error: StoreError) -> None:
        now = time.monotonic()
        if not self._trouble or now > self._logged_at + _REMINDER_SECONDS:
            self._logged_at = now
            self._log.warning("The outbox's rows wait, and the worker keeps trying. %s", error)
        self._trouble = error, self._trouble[1] if self._trouble else now

    def _tell(self, row: Row, reason: str) -> None:
        message = "Task %r stays in the outbox, since it cannot be added to %r: %s"
        self._log.error(message, row.task_id, row.queue, reason)
