"""Runs a batch in order, one task at a time, and journals each step for the supervisor.

The child's loop and `drain` call it, on the thread where handlers then run: a child's main thread.
Signal handlers call `stop` and `interrupt` there too, at any point of a batch.
"""

import logging
import math
import time
from collections.abc import Collection, Iterable
from contextlib import suppress
from contextvars import Context, ContextVar, copy_context
from functools import lru_cache, partial
from typing import Any

from msgspec import DecodeError
from msgspec.structs import replace

from conqueue.lib import codec, loops
from conqueue.lib.exceptions import TaskTimeout
from conqueue.lib.outcomes import MAX_LINE_BYTES, Outcome, Report, id_in
from conqueue.lib.payloads import CALL, DATA, decode_call
from conqueue.lib.policy import Policy
from conqueue.lib.running import running
from conqueue.store.contract import Claimed, Room
from conqueue.worker.child import calling, current, forks, sizing
from conqueue.worker.child.attempt import FIRST_ATTEMPT, HOOK_SECONDS, Attempt
from conqueue.worker.child.batches.calls import Calls
from conqueue.worker.child.host import Host
from conqueue.worker.child.sizing import Recycling
from conqueue.worker.child.stopwatch import Stopwatch
from conqueue.worker.journal import (
    CLOSES_AT,
    END,
    LOG_LIMIT,
    NOWHERE,
    POSITION,
    RETRY_MS,
    STARTED_AT,
    TIMEOUT_AT,
    Journal,
)
from conqueue.worker.logs.defaults import log
from conqueue.worker.workload import Recipe, Workload

# In its batch, of the task whose context this is. A number is the quickest thing to set.
_index: ContextVar[int] = ContextVar("conqueue.index")
_UNREADABLE = (DecodeError, ValueError, RecursionError)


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
        # A child is killed only once, so its tasks can share one draw of the random delay.
        self._retry_ms_if_killed = lru_cache(256)(_retry_ms_if_killed)
        self._attempts: _Attempts
        self._claim = ""
        self._reports: list[Report] = []
        self._in_handler = self._in_hooks = False
        host.note_fresh_budgets = self._note_fresh_budgets

    @property
    def idle(self) -> bool:
        return not self._reports

    def room(self, round_trip_seconds: float = 0) -> Room:
        self._sizes.note_round_trip(round_trip_seconds)
        return self._sizes.room

    def companies(self) -> Collection[int]:
        return ()

    def start(self, batch: Claimed) -> None:
        """Runs it to its end. The tasks that did not start in time are handed back."""
        report = Report(batch.claim, batch.queue, self._workload.usual_result_ttl_ms(batch.queue))
        words = self._journal.words
        self._attempts, self._claim = _Attempts(self._workload, self._host, batch), batch.claim
        if batch.queue in self._workload.batching:
            return self._run_calls(Calls(self._workload, self._host, batch, report), batch, report)
        self._journal.begin(report, batch.joined_ids, self._sizes.close_after_ns)
        self._closes_at = words[CLOSES_AT] / 1e9  # quicker to read and to compare
        self._host.offshoots.sole_task = partial(self._attempts.task_at_position, words)
        ran = 0
        if not self._host.stopping:
            stopwatch = Stopwatch(report)
            ran = copy_context().run(self._run_until_closed, batch, report, stopwatch)
            stopwatch.switch(None, ran, time.monotonic())
        ended_at = words[END]
        if (last := self._attempts.latest) and last.stop_reason:
            self._host.offshoots.end(last.task())
        for ticket in batch.tickets[ran:]:
            self._record(report, Outcome(id_in(ticket), "hand_back"))
        self._host.offshoots.sole_task = None
        words[POSITION] = NOWHERE
        del self._attempts  # their payloads may be large

        self._recycling.count(ran)
        self._recycling.is_too_large()
        if self._batches:
            elapsed_ns = time.monotonic_ns() - words[STARTED_AT]
            line_bytes = (ended_at - len(batch.joined_ids)) // max(ran, 1)
            task_bytes = max(len(batch.payloads[0]), line_bytes)
            self._sizes.note_batch(batch.queue, ran, elapsed_ns, task_bytes)
        if len(report.results) == len(batch.tickets):
            report.joined_ids = batch.joined_ids
        return self._reports.append(report)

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
            self._close_batch()  # the store ends a cancelled task when it is handed back
        if self._in_handler and (reason := self._reason_to_interrupt()):
            self._in_handler = False  # only once, so that the handler can clean up
            self._close_batch()  # so that `start` ends its offshoots, even if it goes on to return
            attempt = self._attempts.latest = self._attempts.at(self._journal.words[POSITION])
            attempt.note_stop(reason)
            attempt.interrupt_offshoots()
            find_task = running.get(None)
            is_own = find_task is not None and find_task() is attempt.task()
            if self.loop.interrupt(reason, is_callers_context=is_own):
                raise reason

    def close(self) -> None:
        self.loop.close()

    def _run_until_closed(self, batch: Claimed, report: Report, stopwatch: Stopwatch) -> int:
        """Returns how many tasks ran.

        This is the hot loop, so it trades tidiness for speed. Once an Attempt has found that a task
        needs no hook, conversion or log record, later tasks like it are called directly, at a third
        of the cost. Those get an Attempt only if they ask for it, are interrupted or fail.
        """
        workload, attempts, depth = self._workload, self._attempts, forks.depth
        tickets, kinds, details, decode = batch.tickets, batch.kinds, batch.details, codec.decode
        words, memory = self._journal.words, self._journal.log
        clock, keep, set_index = time.monotonic, report.results.append, _index.set
        max_bytes, made = workload.settings.max_payload_bytes, attempts.made
        is_too_large = self._recycling.is_too_large if self._recycling.watches_memory else None
        if workload.registry.around or log.isEnabledFor(logging.DEBUG):
            kinds = bytes(len(kinds))  # as if none were of a kind that can be called directly
        direct: dict[object, Recipe] = {}  # by the options and, for a call, its type and shape
        are_alike = not (details or is_too_large) and kinds.count(DATA) == len(kinds)
        is_as_before = False  # whether the last task's recipe and `end` hold for the next
        # It leaves room for the line that passes it, and to hand back the rest.
        log_limit = LOG_LIMIT - MAX_LINE_BYTES - len(batch.joined_ids) - 16 * len(tickets)
        running.set(attempts.current_task)
        timed: str | None = None  # the function for which the stopwatch runs

        for index, payload in enumerate(batch.payloads):
            # In this order: a supervisor that sees the batch closed, and then this position,
            # knows that no later task will start.
            words[POSITION] = index
            if (began := clock()) > self._closes_at and index:
                return index
            if is_as_before:
                try:
                    data = decode(payload)
                except _UNREADABLE:
                    is_as_before = False
            if not is_as_before:
                if is_too_large and is_too_large() and index:
                    return index
                like: object = None  # its key in `direct`. A verdict is never there.
                if index in details:
                    like = (own := details[index]).verdict or own.options
                known = call = attempt = None
                end = words[END]  # of the journal, which `_end` writes to as well
                try:
                    if kinds[index] == DATA and like in direct:
                        data, known, is_as_before = decode(payload), direct[like], are_alike
                    elif kinds[index] == CALL:
                        call = decode_call(payload)
                        like = call.type, like, len(call.args)
                        known = direct.get(like := (like, *call.params) if call.params else like)
                except _UNREADABLE:
                    pass  # the attempt will say why
                if known is not None:
                    recipe = known
                else:
                    attempt = attempts.make(index, details.get(index, FIRST_ATTEMPT))
                    attempts.latest = attempt
                    if refusal := (context := copy_context()).run(attempt.prepare, call):
                        timed = stopwatch.switch(None, index, began)
                        context.run(self._end, attempt, refusal, report)
                        continue
                    recipe, signature = attempt.recipe, attempt.recipe.signature
                    takes_json = call and signature and not signature.converts
                    is_simple = kinds[index] == DATA or takes_json
                    if is_simple and recipe.result_ttl_ms == report.result_ttl_ms:
                        direct[like] = recipe
                if recipe.name is not timed:
                    timed = stopwatch.switch(recipe.name, index, began)
                if has_timeout := recipe.timeout_ns > 0:
                    is_as_before = False
                    failures = own.failures if index in details else 0
                    words[RETRY_MS] = self._retry_ms_if_killed(recipe, failures)
                    words[TIMEOUT_AT] = time.monotonic_ns() + recipe.timeout_ns

            if attempt is None:
                set_index(index)
                context = copy_context()
            try:
                try:
                    self._in_handler = True
                    if attempt is not None:
                        value = context.run(calling.run, attempt)
                    elif call is None:
                        value = context.run(recipe.function, data)
                    elif call.params:
                        value = context.run(recipe.function, *call.args, **call.params)
                    else:
                        value = context.run(recipe.function, *call.args)
                    if value is not None and not (attempt or type(value) in calling.JSON_TYPES):
                        value = context.run(attempts.finish, index, value)
                finally:
                    self._in_handler = False
            except BaseException as error:
                if forks.depth != depth:
                    forks.end_copy(error)
                words[TIMEOUT_AT], failing = 0, attempts.at(index)
                timed = stopwatch.switch(None, index + 1, clock())
                context.run(self._end, failing, context.run(failing.failed, error), report)
                is_as_before = False
                continue
            if forks.depth != depth:
                forks.end_copy(None)
            if has_timeout:
                words[TIMEOUT_AT] = 0

            if value is None and attempt is None and not (made and index in made):
                line: Any = tickets[index] + recipe.null_line_end
            else:
                try:  # one that has asked for its attempt may have made durable calls
                    result = b"" if attempt or index in made else codec.encode(value, max_bytes)
                except Exception:
                    result = b""  # the attempt will say why
                line = result and b"".join((tickets[index], result, recipe.line_end))
                if not result or len(line) > MAX_LINE_BYTES:
                    line = context.run(attempts.at(index).succeeded, value, report, result)
                    if type(line) is Outcome:
                        timed = stopwatch.switch(None, index + 1, clock())
                        context.run(self._end, attempts.at(index), line, report)
                        is_as_before = False
                        continue
            keep(line)
            memory[end : (end := end + len(line))] = line
            words[END] = end
            if end > log_limit:
                self._close_batch()
        return len(tickets)

    def _run_calls(self, calls: Calls, batch: Claimed, report: Report) -> None:
        """For a batch handler. The journal names no task, so a crash makes suspects of all."""
        self._journal.begin(report, b"", self._sizes.close_after_ns)
        while True:
            following = calls.next_call()
            lines, endings = calls.collect()
            report.results += lines
            self._journal.write_line(b"".join(lines))
            for attempt, outcome, context in endings:
                self._attempts.latest = replace(attempt, index=0)  # for a hook that overruns
                context.run(self._end, attempt, outcome, report)
            if not following:
                break
            call, context = following
            self._attempts.latest, self._host.offshoots.sole_task = call, call.task
            context.run(calls.finish, call, *self._call(call, context))
            self._host.offshoots.sole_task = None
        self._journal.words[POSITION] = NOWHERE
        del self._attempts
        self._recycling.count(calls.count)
        self._recycling.is_too_large()
        if calls.count == 1 and len(report.results) == len(batch.tickets):
            report.joined_ids = batch.joined_ids
        self._reports.append(report)

    def _call(self, call: Attempt, context: Context) -> tuple[object, BaseException | None]:
        if timeout_ns := call.recipe.timeout_ns:
            self._journal.words[TIMEOUT_AT] = time.monotonic_ns() + timeout_ns
        try:
            try:
                self._in_handler = True
                return context.run(calling.run, call), None
            finally:
                self._in_handler = False
        except BaseException as error:
            return None, error
        finally:
            self._journal.words[TIMEOUT_AT] = 0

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

    def _note_fresh_budgets(self, policy: Policy) -> None:
        self._journal.words[RETRY_MS] = _retry_ms(policy, 0)

    def _reason_to_interrupt(self) -> BaseException | None:
        is_overdue = 0 < self._journal.words[TIMEOUT_AT] <= time.monotonic_ns()
        if self._in_hooks:
            return TaskTimeout(f"The hook ran for over {HOOK_SECONDS} s.") if is_overdue else None
        attempt = self._attempts.at(self._journal.words[POSITION])
        return attempt.reason_to_stop(self._journal, is_overdue=is_overdue)

    def _record(self, report: Report, outcome: Outcome) -> None:
        report.outcomes.append(outcome)
        # One that does not fit the journal must reach the store before another task can crash.
        # After a "later_key", the rest may have the same key.
        if not self._journal.write_outcome(outcome) or outcome.verb == "later_key":
            self._close_batch()

    def _close_batch(self) -> None:
        words = self._journal.words
        self._closes_at, words[CLOSES_AT] = -math.inf, min(words[CLOSES_AT], time.monotonic_ns())


class _Attempts:
    """Those of one batch. A task that was called directly gets its own when it first needs one.

    A coroutine or a thread that a task has left behind may ask for its own long afterwards.
    """

    def __init__(self, workload: Workload, host: Host, batch: Claimed) -> None:
        self.make = partial(Attempt, workload, host, batch)
        self._batch = batch
        self.made: dict[int, Attempt] = {}
        self.latest: Attempt | None = None  # of the others; their contexts keep the earlier ones

    def at(self, index: int) -> Attempt:
        if (latest := self.latest) and latest.index == index:
            return latest
        if index not in self.made:
            attempt = self.make(index, self._batch.details.get(index, FIRST_ATTEMPT))
            with suppress(Exception):  # only if another thread asks before the task has begun
                attempt.read()
            self.made.setdefault(index, attempt)  # whole, since a signal may come at any point
        return self.made[index]

    def finish(self, index: int, returned: object) -> object:
        """For a task that was called directly, and may have returned a coroutine."""
        depth = forks.depth
        try:
            return calling.finished(returned)
        finally:
            if index in self.made:
                calling.let_steps_end(self.made[index], depth)

    def task_at_position(self, words: memoryview) -> current.CurrentTask:
        # Another thread asks, so the position may be that of the next batch by now.
        return self.at(words[POSITION] % len(self._batch.tickets)).task()

    def current_task(self) -> current.CurrentTask:
        return self.at(_index.get()).task()


def _retry_ms_if_killed(recipe: Recipe, failures: int) -> int:
    return _retry_ms(recipe.policy, failures)


def _retry_ms(policy: Policy, failures: int) -> int:
    delay_ms = policy.delay_after(TaskTimeout(), failures)
    return -1 if delay_ms is None else delay_ms
