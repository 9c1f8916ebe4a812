"""Runs a batch in order, on the child's main thread."""

import math
import time
from collections.abc import Awaitable, Callable, Collection
from contextlib import AbstractContextManager, suppress
from functools import cache, partial
from typing import Any

from msgspec import DecodeError

from conqueue.lib import codec, layout
from conqueue.lib.exceptions import TaskCancelled, TaskTimeout
from conqueue.lib.outcomes import Outcome, Report
from conqueue.lib.payloads import decode_call
from conqueue.lib.running import running
from conqueue.store.claiming import Batch
from conqueue.worker import current, forks, sizing
from conqueue.worker.attempt import HOOK_SECONDS, Attempt, HandBack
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
from conqueue.worker.shortcuts import Shortcuts, find_shortcuts
from conqueue.worker.wear import Wear


class SerialRunner:
    serial = is_quick = True
    has_hung_threads = is_stuck = False  # the supervisor sees to that

    def __init__(self, plan: Plan, journal: Journal, wear: Wear, *, batches: bool) -> None:
        self._plan = plan
        self._journal = journal
        self._wear = wear
        self._batches = batches
        self._sizes = sizing.BatchSizes()
        self._shortcuts = cache(partial(find_shortcuts, plan, allowed=not wear.watches_memory))
        self._awaiter = Awaiter()
        self._batch: Batch
        self._attempt: Attempt | None = None
        self._claim = 0
        self._reports: list[Report] = []
        self._in_handler = False
        self._in_hooks = False
        self._stopped = False
        self._abandoned = False

    @property
    def idle(self) -> bool:
        return not self._reports

    def room(self) -> sizing.Room:
        return self._sizes.room

    def companies(self) -> Collection[int]:
        return ()

    def start(self, batch: Batch) -> None:
        """Runs it to its end. The tasks that did not start in time are handed back."""
        shortcuts = self._shortcuts(batch.queue)
        report = Report(batch.shard, batch.claim, shortcuts.result_ttl_ms)
        words = self._journal.words
        self._batch, self._claim = batch, batch.claim
        self._journal.begin(report, batch.queue, batch.joined_entries, sizing.CLOSE_AFTER_NS)
        token = running.set(self._current_task)
        ran = 0 if self._stopped else self._run_until_closed(batch, shortcuts, report)
        running.reset(token)
        for entry in batch.entries[ran:]:
            self._record(report, Outcome(entry, "hand_back"))
        words[POSITION] = NOWHERE
        self._attempt = None
        del self._batch  # its payloads may be large

        self._wear.count(ran)
        if self._batches:
            elapsed_ns = time.monotonic_ns() - words[STARTED_AT]
            self._sizes.note_batch(batch.queue, ran, elapsed_ns, len(batch.records[0]))
        self._reports.append(report)

    def collect(self) -> list[Report]:
        reports, self._reports = self._reports, []
        return reports

    def note_delivered(self) -> None:
        self._journal.clear()

    def holding(self, shard: int) -> dict[str, str]:
        return {}

    def seconds_to_next_look(self) -> float:
        return math.inf

    def leave(self) -> bool:
        return self.idle

    def stop(self) -> None:
        """Start nothing more. Safe in a signal handler."""
        self._stopped = True
        self._close_batch()

    def abandon(self) -> None:
        """Have the next interrupt hand back the running task."""
        self._abandoned = True

    def interrupt(self) -> None:
        """Called in a signal handler: raises in the running handler if it must end."""
        if self._journal.is_cancelled(self._claim):
            self._close_batch()  # Redis ends a cancelled task when it is handed back
        if self._in_handler and (reason := self._reason_to_interrupt()):
            self._in_handler = False  # only once, so that the handler can clean up
            raise reason

    def close(self) -> None:
        self._awaiter.close()

    def _run_until_closed(self, batch: Batch, shortcuts: Shortcuts, report: Report) -> int:
        """Returns how many tasks ran.

        This is the hot loop, so it trades tidiness for speed: a plain task that simply returns
        is handled in line, and everything else goes through an Attempt.
        """
        _, handler, functions = shortcuts
        details, entries = batch.details, batch.entries
        offset = layout.payload_offset(batch.queue)
        words, write, tell = self._journal.words, self._journal.log.write, self._journal.log.tell
        clock, decode, keep = time.monotonic_ns, codec.decode, report.results.append
        data_kind, call_kind, kind_at = layout.DATA, layout.CALL, layout.KIND_AT
        depth = forks.depth

        for index, record in enumerate(batch.records):
            # In this order: a supervisor that sees the batch closed, and then this position,
            # knows that no later task will start.
            words[POSITION] = index
            if clock() > words[CLOSES_AT] and index:
                return index
            function = call = None
            if index not in details:
                if (kind := record[kind_at]) == data_kind:
                    function = handler
                elif kind == call_kind:
                    try:
                        call = decode_call(record[offset:])
                        function = functions.get(call.type)
                    except DecodeError:
                        pass  # the attempt will say why
            if function is None:
                self._run_attempt(Attempt(self._plan, batch, index), report)
                if self._wear.is_too_large():
                    return index + 1
                continue

            try:
                try:
                    self._in_handler = True
                    if call is None:
                        value = function(decode(record[offset:]))
                    else:
                        value = function(*call.args, **call.params)
                finally:
                    self._in_handler = False
            except BaseException as error:
                if forks.depth != depth:
                    forks.end_copy(error)
                attempt = self._attempt_at_position()
                # Arguments that do not fit raised this, before the function's body ran.
                self._end(attempt, attempt.prepare() or attempt.failed(error), report)
                continue
            if forks.depth != depth:
                forks.end_copy(None)
            if (result := b"null" if value is None else _small_result(value)) is None:
                self._conclude(self._prepared_attempt(), partial(_same, value), report)
                continue
            line = b"%b%.13b%b\n" % (entries[index], record, result)
            keep(line)
            write(line)
            words[END] = tell()
        return len(entries)

    def _run_attempt(self, attempt: Attempt, report: Report) -> None:
        self._attempt = attempt
        if refusal := attempt.prepare():
            return self._end(attempt, refusal, report)
        if (timeout := attempt.policy.timeout) is not None:
            delay_ms = attempt.retry_delay_ms(TaskTimeout())
            self._journal.words[RETRY_MS] = -1 if delay_ms is None else delay_ms
            self._journal.words[TIMEOUT_AT] = time.monotonic_ns() + int(timeout * 1e9)
        return self._conclude(attempt, attempt.call, report, attempt.hooks)

    def _conclude(
        self,
        attempt: Attempt,
        call: Callable[[], object],
        report: Report,
        within: Callable[[], AbstractContextManager[object]] = forks.CopiesEnd,
    ) -> None:
        value = None  # if a hook swallows an exception
        try:
            try:
                self._in_handler = True
                with within():
                    returned = call()
                    is_async = isinstance(returned, Awaitable)
                    value = self._awaiter.finish(returned) if is_async else returned  # type: ignore[arg-type]
            finally:
                self._in_handler = False
                self._journal.words[TIMEOUT_AT] = 0
        except BaseException as error:
            self._journal.words[TIMEOUT_AT] = 0  # the interrupt may have hit the line above
            return self._end(attempt, attempt.failed(error), report)
        outcome = attempt.succeeded(value)
        if not (line := attempt.as_line(outcome, report.result_ttl_ms)):
            return self._record(report, outcome)
        report.results.append(line)
        return self._close_unless(self._journal.write_line(line))

    def _end(self, attempt: Attempt, outcome: Outcome, report: Report) -> None:
        if attempt.failure_hooks:
            # If a hook takes the process with it, the hooks get one more try, and the handler none.
            self._journal.write_outcome(outcome._replace(verb="condemn"))
            self._in_hooks = True
            for hook in attempt.failure_hooks:
                self._journal.words[TIMEOUT_AT] = time.monotonic_ns() + HOOK_SECONDS * 10**9
                with suppress(TaskTimeout):  # it came just outside the hook, which logs its own
                    self._in_handler = True
                    hook()
                    self._in_handler = False
            self._journal.words[TIMEOUT_AT], self._in_hooks = 0, False
        self._record(report, outcome)

    def _current_task(self) -> current.CurrentTask:
        return self._prepared_attempt().task

    def _prepared_attempt(self) -> Attempt:
        attempt = self._attempt_at_position()
        if attempt.definition is None:
            attempt.prepare()
        return attempt

    def _attempt_at_position(self) -> Attempt:
        index = self._journal.words[POSITION]
        if self._attempt is None or self._attempt.entry != self._batch.entries[index]:
            self._attempt = Attempt(self._plan, self._batch, index)
        return self._attempt

    def _reason_to_interrupt(self) -> BaseException | None:
        is_overdue = 0 < self._journal.words[TIMEOUT_AT] <= time.monotonic_ns()
        if self._in_hooks:
            return TaskTimeout(f"The hook ran for over {HOOK_SECONDS} s.") if is_overdue else None
        attempt = self._attempt_at_position()
        if self._journal.is_cancelled(self._claim, attempt.entry):
            return TaskCancelled()
        if is_overdue:
            return attempt.timeout_error()
        return HandBack() if self._abandoned else None

    def _record(self, report: Report, outcome: Outcome) -> None:
        report.outcomes.append(outcome)
        self._close_unless(self._journal.write_outcome(outcome))
        if outcome.verb == "later_key":
            self._close_batch()  # the rest may have the same key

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
