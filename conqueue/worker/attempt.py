"""One run of one task: from its record to its outcome."""

import logging
from types import TracebackType
from typing import Any

from conqueue.lib import codec, layout
from conqueue.lib.exceptions import PayloadError, TaskTimeout
from conqueue.lib.outcomes import Outcome, after_failure, describe_exception
from conqueue.lib.payloads import read_raw
from conqueue.store.claiming import Batch, Details
from conqueue.worker.plan import Plan

log = logging.getLogger("conqueue")
_FIRST_ATTEMPT = Details()


class HandBack(BaseException):
    """Raised in a handler to stop it at no cost in retries."""


class Attempt:
    def __init__(self, plan: Plan, batch: Batch, index: int) -> None:
        self.entry = batch.entries[index]
        self.id = self.entry[1:].decode()
        self.queue = batch.queue
        self.details = batch.details.get(index, _FIRST_ATTEMPT)
        self.plain = index not in batch.details
        self._record = batch.records[index]
        self._max_bytes = plan.topology.settings.max_payload_bytes
        self._handler = plan.handlers[batch.queue]
        self._data: Any = None
        self.policy = self._handler.policy

    def prepare(self) -> Outcome | None:
        """Read the payload. Returns an outcome if the task cannot run."""
        payload = self._record[layout.payload_offset(self.queue) :]
        try:
            if self._record[layout.KIND_AT] == layout.RAW:
                _, self._data = read_raw(payload, self._max_bytes)
            else:
                self._data = codec.decode(payload)
        except PayloadError as error:
            log.error("%s cannot be read, so it has failed: %s", self, error)
            return Outcome(self.entry, "fail", 0, describe_exception(error.with_traceback(None)))
        return None

    def call(self) -> Any:
        return self._handler.function(self._data)

    def retry_delay_ms(self) -> int | None:
        return self.policy.retry_delay_ms(self.details.failures)

    def succeeded(self, value: object) -> Outcome:
        log.debug("%s succeeded", self)
        ttl_ms = self.policy.result_ttl_ms
        try:
            result = codec.encode(value, self._max_bytes, "result")
        except Exception as error:  # comparing it can run the user's code
            if ttl_ms:
                log.warning("%s succeeded, but its result was not stored: %s", self, error)
            reason = codec.dump(
                f"its result was not stored: {error}".encode(errors="replace").decode()
            )
            return Outcome(self.entry, "succeed_unstored", ttl_ms, reason)
        return Outcome(self.entry, "succeed", ttl_ms, result)

    def failed(self, error: BaseException) -> Outcome:
        if isinstance(error, HandBack):
            return Outcome(self.entry, "hand_back")
        _drop_our_frames(error)
        delay_ms = self.retry_delay_ms()
        then = "no retry is left" if delay_ms is None else f"retrying in {delay_ms / 1000:.1f} s"
        level = logging.ERROR if delay_ms is None else logging.WARNING
        attempt = self.details.attempt
        log.log(level, "%s failed on attempt %d; %s", self, attempt, then, exc_info=error)
        return after_failure(self.entry, delay_ms, describe_exception(error))

    def as_line(self, outcome: Outcome, batch_ttl_ms: int) -> bytes | None:
        """The outcome as a result line, if it can be one."""
        small = len(outcome.body) <= layout.MAX_LINE_RESULT_BYTES
        if self.plain and outcome.verb == "succeed" and small and outcome.ms == batch_ttl_ms:
            return b"%b%.13b%b\n" % (self.entry, self._record, outcome.body)
        return None

    def __str__(self) -> str:
        return f"Task {self.id} in {self.queue}"


def _drop_our_frames(error: BaseException) -> None:
    """Start the traceback at the handler, and end it before the signal handler, if one raised."""
    frames = error.__traceback__
    while frames and frames.tb_next and _is_ours(frames):
        frames = frames.tb_next
    error.__traceback__ = frames
    while isinstance(error, TaskTimeout) and frames and frames.tb_next:
        if _is_ours(frames.tb_next):
            frames.tb_next = None
        frames = frames.tb_next


def _is_ours(frames: TracebackType) -> bool:
    return bool(frames.tb_frame.f_globals.get("__package__") == __package__)
