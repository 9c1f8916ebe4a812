"""Runs a batch in order, on the child's main thread."""

import logging
import math
import time
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from contextvars import ContextVar, copy_context
from functools import cache, partial
from typing import Any, NamedTuple

from msgspec import DecodeError

from conqueue.lib import codec, loops
from conqueue.lib.exceptions import TaskCancelled, TaskInterrupted, TaskTimeout
from conqueue.lib.outcomes import Outcome, Report, id_in
from conqueue.lib.payloads import CALL, DATA, decode_call
from conqueue.lib.registry import Definition
from conqueue.lib.running import running
from conqueue.store.contract import Batch, Room
from conqueue.worker.child import calling, current, forks, sizing
from conqueue.worker.child.attempt import HOOK_SECONDS, Attempt
from conqueue.worker.child.host import Host
from conqueue.worker.child.recycling import Recycling
from conqueue.worker.journal import (
    CLOSES_AT,
    END,
    GRACE_IS_OVER,
    NOWHERE,
    POSITION,
    RETRY_MS,
    STARTED_AT,
    TIMEOUT_AT,
    Journal,
)
from conqueue.worker.logs.defaults import log
from conqueue.worker.workload import Workload

# In its batch, of the task whose context this is. A number is the quickest thing to set.
_index: ContextVar[int] = ContextVar("conqueue.index")


class SerialRunner:
    serial = is_quick = True
    has_hung_threads = is_stuck = False  # the supervisor sees to that

    def __init__(
        self,
        workload: Workload,
        host: Host,
        journal: Journal,
        recycling: Recycling,
        *,
        batches: bool,
    ) -> None:
        self.loop = loops.OwnLoop()
        self._workload = workload
        self._host = host
        self._journal = journal
        self._recycling = recycling
        self._batches = batches
        self._sizes = sizing.BatchSizes()
        self._shortcuts = cache(
            partial(find_shortcuts, workload, allowed=not recycling.watches_memory)
        )
        self._attempts: _Attempts
        self._claim = ""
        self._reports: list[Report] = []
        self._in_handler = False
        self._in_hooks = False

    @property
    def idle(self) -> bool:
        return not self._reports

    def room(self, round_trip_seconds: float = 0) -> Room:
        self._sizes.note_round_trip(round_trip_seconds)
        return self._sizes.room

    def companies(self) -> Collection[int]:
        return ()

    def start(self, batch: Batch) -> None:
        """Runs it to its end. The tasks that did not start in time are handed back."""
        shortcuts = self._shortcuts(batch.queue)
        report = Report(batch.claim, batch.queue, shortcuts.result_ttl_ms)
        words = self._journal.words
        self._attempts, self._claim = _Attempts(self._workload, self._host, batch), batch.claim
        self._journal.begin(report, batch.joined_ids, self._sizes.close_after_ns)
        self._host.offshoots.sole_task = partial(self._attempts.task_at_position, words)
        ran = 0
        if not self._host.stopping:
            ran = copy_context().run(self._run_until_closed, batch, shortcuts, report)
        for ticket in batch.tickets[ran:]:
            self._record(report, Outcome(id_in(ticket), "hand_back"))
        self._host.offshoots.sole_task = None
        words[POSITION] = NOWHERE
        del self._attempts  # their payloads may be large

        self._recycling.count(ran)
        if self._batches:
            elapsed_ns = time.monotonic_ns() - words[STARTED_AT]
            self._sizes.note_batch(batch.queue, ran, elapsed_ns, len(batch.payloads[0]))
        self._reports.append(report)

    def collect(self) -> list[Report]:
        reports, self._reports = self._reports, []
        return reports

    def note_delivered(self) -> None:
        self._journal.clear()

    def holding(self) -> Iterable[tuple[str, str]]:
        return ()

    def seconds_to_next_look(self) -> float:
        return math.inf

    def leave(self) -> bool:
        return self.idle

    def stop(self) -> None:
        """Start nothing more. Safe in a signal handler."""
        self._close_batch()

    def interrupt(self) -> None:
        """Called in a signal handler: raises in the running handler if it must end."""
        if self._journal.is_cancelled(self._claim):
            self._close_batch()  # Redis ends a cancelled task when it is handed back
        if self._in_handler and (reason := self._reason_to_interrupt()):
            self._in_handler = False  # only once, so that the handler can clean up
            attempt = self._attempts.prepared_at(self._journal.words[POSITION])
            attempt.note_stop(reason)
            attempt.interrupt_offshoots()
            find_task = running.get(None)
            is_own = find_task is not None and find_task() is attempt.task
            if self.loop.interrupt(reason, is_callers_context=is_own):
                raise reason

    def close(self) -> None:
        self.loop.close()

    def _run_until_closed(self, batch: Batch, shortcuts: "Shortcuts", report: Report) -> int:
        """Returns how many tasks ran.

        This is the hot loop, so it trades tidiness for speed: a plain task that simply returns
        is handled in line, and everything else goes through an Attempt. Either way it runs in
        a copy of this context, which names it to `current_task()`.
        """
        _, handler, functions = shortcuts
        details, tickets, kinds = batch.details, batch.tickets, batch.kinds
        words, write, tell = self._journal.words, self._journal.log.write, self._journal.log.tell
        clock, decode, keep = time.monotonic_ns, codec.decode, report.results.append
        data_kind, call_kind = DATA, CALL
        depth, attempts = forks.depth, self._attempts
        set_index = _index.set
        running.set(attempts.current_task)

        for index, payload in enumerate(batch.payloads):
            # In this order: a supervisor that sees the batch closed, and then this position,
            # knows that no later task will start.
            words[POSITION] = index
            if clock() > words[CLOSES_AT] and index:
                return index
            set_index(index)
            context = copy_context()
            function = call = None
            if index not in details:
                if (kind := kinds[index]) == data_kind:
                    function = handler
                elif kind == call_kind:
                    try:
                        call = decode_call(payload)
                        function = functions.get(call.type)
                    except DecodeError:
                        pass  # the attempt will say why
            if function is None:
                context.run(self._run_attempt, attempts.at(index), report)
                if self._recycling.is_too_large():
                    return index + 1
                continue

            try:
                try:
                    self._in_handler = True
                    if call is None:
                        value = context.run(function, decode(payload))
                    else:
                        value = context.run(function, *call.args, **call.params)
                finally:
                    self._in_handler = False
            except BaseException as error:
                if forks.depth != depth:
                    forks.end_copy(error)
                context.run(self._fail, attempts.at(index), error, report)
                continue
            if forks.depth != depth:
                forks.end_copy(None)
            if (result := b"null" if value is None else _small_result(value)) is None:
                context.run(self._resume, attempts.prepared_at(index), value, report)
                continue
            line = b"%b%b\n" % (tickets[index], result)
            keep(line)
            write(line)
            words[END] = tell()
        return len(tickets)

    def _run_attempt(self, attempt: Attempt, report: Report) -> None:
        if refusal := attempt.prepare():
            return self._end(attempt, refusal, report)
        if (timeout := attempt.policy.timeout) is not None:
            delay_ms = attempt.retry_delay_ms(TaskTimeout())
            self._journal.words[RETRY_MS] = -1 if delay_ms is None else delay_ms
            self._journal.words[TIMEOUT_AT] = time.monotonic_ns() + int(timeout * 1e9)
        return self._conclude(attempt, report)

    def _fail(self, attempt: Attempt, error: BaseException, report: Report) -> None:
        # Arguments that do not fit raise too, before the function's body runs.
        self._end(attempt, attempt.prepare() or attempt.failed(error), report)

    def _resume(self, attempt: Attempt, value: object, report: Report) -> None:
        """The hot loop has called it, and got a coroutine or a value that is no small JSON."""
        attempt.call = lambda: value
        self._conclude(attempt, report)

    def _conclude(self, attempt: Attempt, report: Report) -> None:
        try:
            try:
                self._in_handler = True
                value = calling.run(attempt)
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

    def _reason_to_interrupt(self) -> BaseException | None:
        is_overdue = 0 < self._journal.words[TIMEOUT_AT] <= time.monotonic_ns()
        if self._in_hooks:
            return TaskTimeout(f"The hook ran for over {HOOK_SECONDS} s.") if is_overdue else None
        attempt = self._attempts.at(self._journal.words[POSITION])
        if self._journal.is_cancelled(self._claim, attempt.id):
            return TaskCancelled()
        if is_overdue:
            return attempt.timeout_error()
        return TaskInterrupted() if self._journal.words[GRACE_IS_OVER] else None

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


class _Attempts:
    """Those of one batch, each made when it is first needed.

    A coroutine or a thread that a task has left behind may ask for its own long afterwards.
    """

    def __init__(self, workload: Workload, host: Host, batch: Batch) -> None:
        self._make: Callable[[int], Attempt] = partial(Attempt, workload, host, batch)
        self._count = len(batch.tickets)
        self._made: dict[int, Attempt] = {}

    def at(self, index: int) -> Attempt:
        return self._made.get(index) or self._made.setdefault(index, self._make(index))

    def prepared_at(self, index: int) -> Attempt:
        (attempt := self.at(index)).prepare()
        return attempt

    def task_at_position(self, words: memoryview) -> current.CurrentTask:
        # Another thread asks, so the position may be that of the next batch by now.
        return self.prepared_at(words[POSITION] % self._count).task

    def current_task(self) -> current.CurrentTask:
        return self.prepared_at(_index.get()).task


def _small_result(value: Any) -> bytes | None:
    if isinstance(value, str | list | dict) and len(value) > 512:
        return None
    try:
        return codec.encode(value, 512)
    except Exception:
        return None  # the attempt will say why


class Shortcuts(NamedTuple):
    """For one queue. Their results are stored as lines, which all live `result_ttl_ms`."""

    result_ttl_ms: int
    handler: Callable[[Any], Any] | None
    functions: Mapping[str, Callable[..., Any]]


def find_shortcuts(workload: Workload, queue: str, *, allowed: bool) -> Shortcuts:
    handler = workload.handlers.get(queue)
    ttl_ms = workload.usual_result_ttl_ms(queue)
    if not allowed or workload.registry.around or log.isEnabledFor(logging.DEBUG):
        return Shortcuts(ttl_ms, None, {})

    def is_simple(definition: Definition) -> bool:
        policy = workload.policy(queue, definition)
        return policy.timeout is None and policy.result_ttl_ms == ttl_ms

    return Shortcuts(
        ttl_ms,
        handler.function if handler and is_simple(handler) else None,
        {
            name: one.function
            for name, one in workload.functions.items()
            if one.signature and not one.signature.converts and is_simple(one)
        },
    )
