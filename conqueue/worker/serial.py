"""Runs a batch in order, on the child's main thread."""

import logging
import time
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import Any

from conqueue.lib import codec, layout
from conqueue.lib.exceptions import TaskTimeout
from conqueue.lib.outcomes import Outcome, Report
from conqueue.store.claiming import Batch
from conqueue.worker import sizing
from conqueue.worker.attempt import Attempt, HandBack, log
from conqueue.worker.awaiting import Awaiter
from conqueue.worker.journal import (
    CLOSES_AT,
    END,
    NOWHERE,
    POSITION,
    RETRY_MS,
    STARTED_AT,
    TIMEOUT_AT,
    Journal,
)
from conqueue.worker.plan import Plan
from conqueue.worker.wear import Wear


class SerialRunner:
    def __init__(self, plan: Plan, journal: Journal, wear: Wear, *, batches: bool) -> None:
        self._plan = plan
        self._journal = journal
        self._batches = batches
        self._sizes = dict.fromkeys(plan.queues, 1)
        self._awaiter = Awaiter()
        self._in_handler = False
        self._stopped = False
        self._abandoned = False
        self._timeout: float | None = None
        self._wear = wear

    def room(self) -> Mapping[str, int]:
        return self._sizes

    def run(self, batch: Batch) -> Report:
        """An outcome for every task: those that did not start in time are handed back."""
        policy = self._plan.handlers[batch.queue].policy
        report = Report(batch.shard, batch.claim, policy.result_ttl_ms)
        words = self._journal.words
        self._journal.begin(report, batch.queue, batch.joined_entries, 2 * sizing.TARGET_NS)
        ran = 0 if self._stopped else self._run_until_closed(batch, report)
        for entry in batch.entries[ran:]:
            self._record(report, Outcome(entry, "hand_back"))
        words[POSITION] = NOWHERE

        self._wear.count(ran)
        if self._batches:
            elapsed_ns = time.monotonic_ns() - words[STARTED_AT]
            self._sizes[batch.queue] = sizing.next_size(self._sizes[batch.queue], ran, elapsed_ns)
        return report

    def stop(self) -> None:
        """Start nothing more. Safe in a signal handler."""
        self._stopped = True
        self._close_batch()

    def close(self) -> None:
        self._awaiter.close()

    def abandon(self) -> None:
        """Have the next interrupt hand back the running task."""
        self._abandoned = True

    def interrupt(self) -> None:
        """Called in a signal handler: raises in the running handler if it must end."""
        if self._in_handler and (reason := self._reason_to_interrupt()):
            self._in_handler = False
            raise reason

    def _reason_to_interrupt(self) -> BaseException | None:
        if 0 < self._journal.words[TIMEOUT_AT] <= time.monotonic_ns():
            return TaskTimeout(f"The task ran for over {self._timeout:g} s.")
        return HandBack() if self._abandoned else None

    def _run_until_closed(self, batch: Batch, report: Report) -> int:
        """Returns how many tasks ran.

        This is the hot loop, so it trades tidiness for speed: a plain task that simply returns
        is handled in line, and everything else goes through an Attempt.
        """
        handler = self._plan.handlers[batch.queue]
        watched = self._wear.watches_memory or log.isEnabledFor(logging.DEBUG)
        quick = handler.policy.timeout is None and not watched
        function, details, entries = handler.function, batch.details, batch.entries
        offset = layout.payload_offset(batch.queue)
        words, write, tell = self._journal.words, self._journal.log.write, self._journal.log.tell
        clock, decode, keep = time.monotonic_ns, codec.decode, report.results.append
        data_kind, kind_at = layout.DATA, layout.KIND_AT

        for index, record in enumerate(batch.records):
            # In this order: a supervisor that sees the batch closed, and then this position,
            # knows that no later task will start.
            words[POSITION] = index
            if clock() > words[CLOSES_AT] and index:
                return index
            if not quick or record[kind_at] != data_kind or index in details:
                self._run_attempt(Attempt(self._plan, batch, index), report)
                if self._wear.is_too_large():
                    return index + 1
                continue
            try:
                try:
                    self._in_handler = True
                    value = function(decode(record[offset:]))
                finally:
                    self._in_handler = False
            except BaseException as error:
                self._record(report, Attempt(self._plan, batch, index).failed(error))
                continue
            if (result := b"null" if value is None else _small_result(value)) is None:
                self._conclude(Attempt(self._plan, batch, index), partial(_same, value), report)
                continue
            line = b"%b%.13b%b\n" % (entries[index], record, result)
            keep(line)
            write(line)
            words[END] = tell()
        return len(entries)

    def _run_attempt(self, attempt: Attempt, report: Report) -> None:
        if refusal := attempt.prepare():
            return self._record(report, refusal)
        self._start_clock(attempt)
        return self._conclude(attempt, attempt.call, report)

    def _conclude(self, attempt: Attempt, call: Callable[[], object], report: Report) -> None:
        try:
            try:
                self._in_handler = True
                if isinstance(value := call(), Awaitable):
                    value = self._awaiter.finish(value)
            finally:
                self._in_handler = False
                self._journal.words[TIMEOUT_AT] = 0
        except BaseException as error:
            self._journal.words[TIMEOUT_AT] = 0  # the interrupt may have hit the line above
            return self._record(report, attempt.failed(error))
        return self._succeed(attempt, value, report)

    def _start_clock(self, attempt: Attempt) -> None:
        self._timeout = attempt.policy.timeout
        if self._timeout is not None:
            delay_ms = attempt.retry_delay_ms()
            self._journal.words[RETRY_MS] = -1 if delay_ms is None else delay_ms
            self._journal.words[TIMEOUT_AT] = time.monotonic_ns() + int(self._timeout * 1e9)

    def _succeed(self, attempt: Attempt, value: object, report: Report) -> None:
        outcome = attempt.succeeded(value)
        if line := attempt.as_line(outcome, report.result_ttl_ms):
            report.results.append(line)
            self._close_unless(self._journal.write_line(line))
        else:
            self._record(report, outcome)

    def _record(self, report: Report, outcome: Outcome) -> None:
        report.outcomes.append(outcome)
        self._close_unless(self._journal.write_outcome(outcome))

    def _close_unless(self, journalled: bool) -> None:
        if not journalled:
            self._close_batch()  # so that it reaches Redis before another task can crash

    def _close_batch(self) -> None:
        words = self._journal.words
        words[CLOSES_AT] = min(words[CLOSES_AT], time.monotonic_ns())


def _same(value: object) -> object:
    return value


def _small_result(value: Any) -> bytes | None:
    if isinstance(value, str | list | dict) and len(value) > layout.MAX_LINE_RESULT_BYTES:
        return None
    try:
        return codec.encode(value, layout.MAX_LINE_RESULT_BYTES)
    except Exception:
        return None  # the attempt will say why
