"""One run of one task: from its record to its outcome."""

import logging
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack, suppress
from datetime import UTC, datetime
from functools import cached_property, partial
from subprocess import CalledProcessError
from typing import Any

from conqueue.lib import codec
from conqueue.lib.exceptions import (
    GiveUp,
    Later,
    PayloadError,
    ProcessDied,
    TaskCancelled,
    TaskFailed,
    TaskInterrupted,
    TaskTimeout,
)
from conqueue.lib.names import holds_endings
from conqueue.lib.outcomes import (
    MAX_LINE_BYTES,
    Outcome,
    Verb,
    describe_error,
    describe_exception,
    id_in,
)
from conqueue.lib.payloads import CALL, CHECKED, DATA, RAW, Call, read_call, read_raw
from conqueue.lib.records import TaskError
from conqueue.lib.registry import Definition
from conqueue.store.contract import Batch, Details
from conqueue.worker import libraries
from conqueue.worker.child import calling
from conqueue.worker.child.current import CurrentTask
from conqueue.worker.child.forks import CopiesEnd
from conqueue.worker.child.host import Host
from conqueue.worker.logs import defaults
from conqueue.worker.logs.defaults import log
from conqueue.worker.workload import Workload

_FIRST_ATTEMPT = Details()
_GIVEN_UP = "given_up"  # in a timeout's error, which has then been reported already
_ENDED_BY_A_STOP = {status for number in (1, 2, 15) for status in (-number, 128 + number)}
HOOK_SECONDS = 10


class _NotHere(Exception):
    """This worker's code cannot run the task, but that of the next or the last deploy may."""


class Attempt:
    """`prepare`, then `calling.run`, then `succeeded` or `failed`, all in a context of its own.

    An outcome counts only once the runner has called whatever `failure_hooks` then holds.
    """

    _is_prepared = False
    _refusal: Outcome | None = None
    stop_reason: BaseException | None = None

    def __init__(self, workload: Workload, host: Host, batch: Batch, index: int) -> None:
        self._ticket = batch.tickets[index]
        self.id = id_in(self._ticket)
        self.batch = batch
        self.details = batch.details.get(index, _FIRST_ATTEMPT)
        self.policy = workload.policy(batch.queue, None)
        self.definition: Definition | None = None
        self.call: Callable[[], Any]
        self.failure_hooks: deque[Callable[[], None]] | None = None
        self.around = workload.registry.around
        if self.around and holds_endings(batch.queue):
            self.around = []
        self._workload = workload
        self._host = host
        self._kind, self._payload = batch.kinds[index], batch.payloads[index]
        self._type: str | None = None
        self._data: Any = None

    @cached_property
    def task(self) -> CurrentTask:
        task = CurrentTask(
            self._workload, self._host, self.batch, self.id, self.details, self.policy
        )
        task.type, task.data = self._type, self._data
        return task

    def prepare(self) -> Outcome | None:
        """Read the payload and find its function. Returns an outcome if the task cannot run."""
        if not self._is_prepared:
            self._is_prepared = True  # first, since the user's code may ask for its task meanwhile
            self._refusal = self._prepare()
        return self._refusal

    def note_stop(self, reason: BaseException) -> None:
        """The runner is about to raise that in the handler. Safe in a signal handler."""
        self.stop_reason = reason
        libraries.expect_an_interrupt()
        self._host.offshoots.note_stop(self.task)

    def interrupt_offshoots(self) -> None:
        self._host.offshoots.interrupt(self.task)

    def retry_delay_ms(self, error: BaseException) -> int | None:
        return self.policy.delay_after(error, self.details.failures)

    def timeout_error(self) -> TaskTimeout:
        return TaskTimeout(f"The task ran for over {self.policy.timeout:g} s.")

    def succeeded(self, value: object) -> Outcome:
        if self.stop_reason:
            self._host.offshoots.end(self.task)
        log.debug("%s succeeded", self)
        ttl_ms = self.policy.result_ttl_ms
        try:
            result = self._encode_result(value)
        except Exception as error:  # converting and comparing it can run the user's code
            if ttl_ms:
                log.warning("%s succeeded, but its result was not stored: %s", self, error)
            reason = f"its result was not stored: {error}".encode(errors="replace").decode()
            return Outcome(self.id, "succeed_unstored", ttl_ms, codec.dump(reason))
        return Outcome(self.id, "succeed", ttl_ms, self._ticket + result)

    def failed(self, error: BaseException) -> Outcome:
        error = calling.unwrapped(error)
        self._host.note_error(self.id, error)
        if self.stop_reason:
            self._host.offshoots.end(self.task)
        if isinstance(error, TaskCancelled):
            return Outcome(self.id, "cancel")
        if isinstance(error, Later):
            log.debug("%s runs again in %g s", self, error.delay_ms / 1000)
            return Outcome(self.id, "later_key" if error.whole_key else "later", error.delay_ms)
        calling.drop_our_frames(error)
        if self._is_interruption(error):
            if not isinstance(error, TaskInterrupted):
                log.warning("%s failed as it was interrupted, and runs again", self, exc_info=error)
            return Outcome(self.id, "interrupt")
        delay_ms = self.retry_delay_ms(error)
        then = "it has failed" if delay_ms is None else f"retrying in {delay_ms / 1000:.1f} s"
        # Error trackers hear of the first failure at once, and of the last, but not of each.
        level = logging.WARNING if self.details.failures and delay_ms is not None else logging.ERROR
        self._report(level, f"failed on attempt {self.details.attempt}; {then}", error)
        if delay_ms is None:
            self._line_up_failure_hooks(error)
        verb: Verb = "fail" if delay_ms is None else "retry"
        return Outcome(self.id, verb, delay_ms or 0, describe_exception(error))

    def given_up(self) -> Outcome:
        """It could not be stopped. This counts once its process is dead; another runs its hooks."""
        outcome = self.failed(self.stop_reason or TaskCancelled())
        if outcome.verb != "fail":
            return outcome
        error = codec.dump({**codec.decode(outcome.body), _GIVEN_UP: True})
        return Outcome(self.id, "condemn", 0, error)

    def as_line(self, outcome: Outcome, batch_ttl_ms: int) -> bytes | None:
        """The outcome as a result line, if it can be one."""
        is_usual = outcome.verb == "succeed" and outcome.ms == batch_ttl_ms
        return outcome.body + b"\n" if is_usual and len(outcome.body) < MAX_LINE_BYTES else None

    def __str__(self) -> str:
        if holds_endings(self.batch.queue) and self._data:
            return f"The task_ended hook for task {self._data['id']} in {self._data['queue']}"
        what = f" ({self._type!s:.200})" if self._type else ""
        return f"Task {self.id}{what} in {self.batch.queue}"

    def _prepare(self) -> Outcome | None:
        if self.details.verdict:
            return self._announce(self.details.verdict.encode())
        try:
            call = self._read()
            if self.definition is None:
                return self._unhandled()
            self.call = self._bind(self.definition, call)
        except _NotHere as error:
            return self._unhandled(str(error))
        except Exception as error:  # decoding arguments can run the user's code
            self._host.note_error(self.id, error)
            calling.drop_our_frames(error)
            self._report(logging.ERROR, f"cannot be read, so it has failed: {error}", error)
            self._line_up_failure_hooks(error)
            return Outcome(self.id, "fail", 0, describe_exception(error))
        self.policy = self._workload.policy(self.batch.queue, self.definition)
        if self.details.options:
            self.policy = self.policy.overridden(codec.decode(self.details.options))
        vars(self).pop("task", None)  # the user's code may have asked for it too early
        return None

    def _is_interruption(self, error: BaseException) -> bool:
        """While its worker stops, a handler may raise TaskInterrupted by itself.

        And the HUP, INT or TERM that stops the worker may have reached the handler's program too.
        """
        if isinstance(self.stop_reason, TaskInterrupted):
            return not isinstance(error, GiveUp)
        was_hit = isinstance(error, CalledProcessError) and error.returncode in _ENDED_BY_A_STOP
        return self._host.stopping and (was_hit or isinstance(error, TaskInterrupted))

    def _encode_result(self, value: object) -> bytes:
        max_bytes = self._workload.settings.max_payload_bytes
        signature = self.definition and self.definition.signature
        if not (signature and signature.converts_result):
            return codec.encode(value, max_bytes, "result")
        # The payload goes, so the function's name stays with the result, to convert it back.
        result = codec.encode(signature.result_to_json(value, max_bytes), max_bytes, "result")
        return b"%b\t%b" % (result, codec.dump(self._type))

    def _read(self) -> Call | None:
        kind, payload = self._kind, self._payload
        if kind == RAW:
            kind, self._data = read_raw(payload, self._workload.settings.max_payload_bytes)
        else:
            self._data = codec.decode(payload)
        if kind == DATA:
            self.definition = self._workload.handlers.get(self.batch.queue)
            return None
        call = read_call(self._data)
        self._type = call.type
        try:
            self.definition = self._workload.find_function(call.type, self.batch.queue)
        except Exception as error:  # a finder imports the user's code
            raise _NotHere(f"a task_finder raised {type(error).__name__}: {error}") from error
        return call

    def _bind(self, definition: Definition, call: Call | None) -> Callable[[], Any]:
        if call is None:
            return partial(definition.function, self._data)
        if definition.signature is None:
            return lambda: definition.function(call.name, call.params).run()  # a Job
        try:
            args, kwargs = definition.signature.arguments_from_json(call.args, call.params)
        except (TypeError, PayloadError) as error:
            # A call that fitted the producer's function says that our code differs from theirs.
            # Any other call may simply be wrong, but a keyword that we lack may well be new.
            was_checked = self._kind == CALL and self._payload.endswith(CHECKED)
            if was_checked or definition.signature.lacks_any(call.params):
                raise _NotHere(str(error)) from error
            raise
        return partial(definition.function, *args, **kwargs)

    def _unhandled(self, cause: str = "") -> Outcome:
        if cause:
            waits, lacked, hint = f"can run it: {cause}", f"could run it: {cause}", ""
        elif self._type:
            waits, lacked = (f"{verb} the type {self._type!r:.200}" for verb in ("has", "had"))
            hint = " Decorate it, or list its module in TASK_MODULES."
        else:
            waits, lacked = (f"{verb} a handler for {self.batch.queue}" for verb in ("has", "had"))
            hint = ""
        if not self.details.unhandled_since:
            log.warning("%s waits for a worker that %s.%s", self, waits.rstrip("."), hint)
        message = f"No worker that took it {lacked.rstrip('.')}."
        return Outcome(self.id, "unhandled", 0, describe_error("NoHandler", message, cause=cause))

    def _announce(self, verdict: bytes) -> Outcome:
        """It has failed outside an attempt, and has come back only for the hooks."""
        stored = codec.decode(verdict)
        with suppress(Exception):  # the hooks then get a task with no data or type
            self._read()
        self.task.attempt -= 1
        if _GIVEN_UP in stored:
            self._line_up_failure_hooks(TaskTimeout(stored["message"]))
            return Outcome(self.id, "confirm")
        ours = {"conqueue.TaskTimeout": TaskTimeout, "conqueue.ProcessDied": ProcessDied}
        error: BaseException
        if kind := ours.get(stored.get("path", "conqueue.ProcessDied")):
            error = kind(stored["message"])
        else:
            last = TaskError(
                type=stored["type"],
                message=stored["message"],
                traceback=stored["traceback"],
                class_path=stored["path"],
                attempt=self.task.attempt,
                at=datetime.now(UTC),
                worker=None,
            )
            error = TaskFailed(self.id, "failed", last)
        self._report(logging.ERROR, f"has failed: {stored['type']}: {stored['message']}", error)
        self._line_up_failure_hooks(error)
        return Outcome(self.id, "confirm")

    def _report(self, level: int, words: str, error: BaseException) -> None:
        defaults.stay_enabled()
        for watch in self._workload.registry.failure_watchers:
            try:
                watch(self.task, error)
            except Exception:
                log.exception("%s failed, and its error could not be reported", self)
        log.log(level, "%s %s", self, words, exc_info=error)

    def _line_up_failure_hooks(self, error: BaseException) -> None:
        def call(hook: Callable[..., object]) -> None:
            try:
                with ExitStack() as stack:
                    for around in self._workload.registry.around_hooks:
                        stack.enter_context(around())
                    stack.enter_context(CopiesEnd())
                    hook(self.task, error)
            except BaseException as raised:
                self._host.note_error("", raised)
                log.exception("A task_failed hook failed")

        self.failure_hooks = deque(partial(call, hook) for hook in self._workload.failure_hooks)
