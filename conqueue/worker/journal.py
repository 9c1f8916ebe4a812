"""A child's progress, in memory that its supervisor can read at any moment.

The child's runner writes it, and the supervisor's monitor reads it. So the supervisor can settle a
batch that overruns, even while a handler holds the GIL, and name the one task at fault when the
child dies. It is a header of 8-byte words, each written with one aligned store so that no read is
torn, and then a log of lines:

    #[claim, queue, result ttl] MARK ID...  the lines below belong to this claim
    MARK ...                                a result line (see lib/outcomes.py)
    VERB <tab> ID <tab> MS <tab> BODY       any other outcome

A later outcome for a task replaces an earlier one. After the log come the task that a concurrent
child runs alone, and the child's trouble with its store. The supervisor writes only MAY_RETIRE,
GRACE_IS_OVER and the last part: the claim and id of each cancelled task.
"""

import mmap
import os
import tempfile
import time
from collections.abc import Iterable
from dataclasses import dataclass
from typing import cast, get_args

import msgspec

from conqueue.lib.codec import dump
from conqueue.lib.outcomes import MARK, Outcome, Report, Verb, function_of_result, id_in
from conqueue.store.contract import Trouble

# The words. Times are in nanoseconds of the monotonic clock.
STATE = 0
EPOCH = 1  # rises with each new log; 0 while there is none
END = 2  # where the log's last whole line ends
POSITION = 3  # in the batch, of the task that runs or is about to; NOWHERE if there is none
STARTED_AT = 4  # the batch
CLOSES_AT = 5  # after this, no further task of the batch starts
TIMEOUT_AT = 6  # of the running task; 0 if it has no limit
RETRY_MS = 7  # the wait if it times out; -1 if that is its last attempt
ROUNDS = 8  # rises each time the child goes idle
CANCELLED_BYTES = 9
RUNNING = 10  # how many tasks a concurrent child has
MAY_RETIRE = 11  # whether the pool has room for its successor
TROUBLES = 12  # rises with each change to the trouble
GRACE_IS_OVER = 13  # whether the running tasks must be interrupted

# A RETIRING child claims no more, and has tasks left to finish.
STARTING, BUSY, IDLE, RETIRING, DONE = range(5)
NOWHERE = -1
KILL_AFTER_NS = 2_000_000_000  # the time that an interrupted task has
LONG_TASK_NS = 300_000_000_000
_HEADER_BYTES = 128
SIZE = 2 * 1024 * 1024  # only the pages that are written take memory
LOG_LIMIT = SIZE // 2  # the hot loop checks it only after it has written a line
_CANCELLED_AT = SIZE - 256 * 1024
_TROUBLE_AT = _CANCELLED_AT - 16 * 1024
_ALONE_AT = _TROUBLE_AT - 16 * 1024

_read_heading = msgspec.json.Decoder(tuple[str, str, int]).decode
_read_trouble = msgspec.json.Decoder(Trouble | None).decode
_read_alone = msgspec.json.Decoder(tuple[str, str, str] | None).decode
_VERBS = {verb.encode(): cast(Verb, verb) for verb in get_args(Verb)}


@dataclass(frozen=True)
class Snapshot:
    """What a journal says about one claim."""

    report: Report
    current: str | None
    unstarted: list[str]


def new_shared_file() -> int:
    """A descriptor of SIZE bytes with no name, in memory where the system allows."""
    if hasattr(os, "memfd_create"):  # neither macOS nor conda's Python has it
        descriptor = os.memfd_create("conqueue")
    else:
        folder = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None
        with tempfile.TemporaryFile(dir=folder) as file:
            descriptor = os.dup(file.fileno())
    os.ftruncate(descriptor, SIZE)
    return descriptor


class Journal:
    def __init__(self, descriptor: int = -1) -> None:
        self.log = mmap.mmap(descriptor, SIZE)
        self.words = memoryview(self.log)[:_HEADER_BYTES].cast("q")
        self._epochs = 0
        self._trouble: Trouble | None = None

    def close(self) -> None:
        self.words.release()
        self.log.close()

    def begin(self, report: Report, joined_ids: bytes, closes_in_ns: int) -> None:
        """Start a new log, for a batch that runs in order."""
        self.clear()
        self.write_heading(report, joined_ids)
        self.words[POSITION] = 0
        self.words[STARTED_AT] = now = time.monotonic_ns()
        self.words[CLOSES_AT] = now + closes_in_ns
        self.publish()

    def clear(self) -> None:
        self.words[EPOCH] = 0
        self.words[END] = _HEADER_BYTES
        self.words[POSITION] = NOWHERE

    def publish(self) -> None:
        self._epochs += 1
        self.words[EPOCH] = self._epochs

    def write_heading(self, report: Report, joined_ids: bytes = b"") -> bool:
        heading = dump((report.claim, report.queue, report.result_ttl_ms))
        return self.write_line(b"#%b%b\n" % (heading, joined_ids))

    def write_outcome(self, outcome: Outcome) -> bool:
        task_id, verb, ms, body = outcome
        return self.write_line(b"%b\t%b\t%d\t%b\n" % (verb.encode(), task_id.encode(), ms, body))

    def write_line(self, line: bytes) -> bool:
        """False if it does not fit."""
        start = self.words[END]
        if (end := start + len(line)) > LOG_LIMIT:
            return False
        self.log[start:end] = line
        self.words[END] = end
        return True

    def write_running(self, count: int, alone: tuple[str, str, str] | None = None) -> None:
        """`alone` is the claim, the queue and the id, if all that runs is one task."""
        if count == 1:
            line = dump(alone) + b"\n"
            self.log[_ALONE_AT : _ALONE_AT + len(line)] = line
        self.words[RUNNING] = count

    def read_alone(self) -> tuple[str, str, str] | None:
        if self.words[RUNNING] != 1:
            return None
        try:
            return _read_alone(self.log[_ALONE_AT:_TROUBLE_AT].partition(b"\n")[0])
        except (ValueError, msgspec.MsgspecError):
            return None  # it died as it wrote

    def write_trouble(self, trouble: Trouble | None) -> None:
        if trouble != self._trouble:
            self._trouble = trouble
            line = dump(trouble and trouble._replace(message=trouble.message[:2000])) + b"\n"
            self.log[_TROUBLE_AT : _TROUBLE_AT + len(line)] = line
            self.words[TROUBLES] += 1

    def read_trouble(self) -> Trouble | None:
        try:
            line = self.log[_TROUBLE_AT:_CANCELLED_AT].partition(b"\n")[0]
            return _read_trouble(line)
        except (ValueError, msgspec.MsgspecError):
            return None  # the child is writing it, and will then raise TROUBLES

    def write_cancelled(self, tasks: Iterable[tuple[str, str]]) -> None:
        text = "".join(f"{claim} {task_id}\n" for claim, task_id in tasks).encode()
        text = text[: SIZE - _CANCELLED_AT]
        self.words[CANCELLED_BYTES] = 0
        self.log[_CANCELLED_AT : _CANCELLED_AT + len(text)] = text
        self.words[CANCELLED_BYTES] = len(text)

    def is_cancelled(self, claim: str, task_id: str = "") -> bool:
        """Whether that task, or any of the claim, is. The supervisor signals until it ends."""
        text = self.log[_CANCELLED_AT : _CANCELLED_AT + self.words[CANCELLED_BYTES]]
        return (f"\n{claim} {task_id}" + "\n" * bool(task_id)).encode() in b"\n" + text

    def last_words(self) -> str:
        """What a child that could not start wrote in place of a log."""
        return self.log[_HEADER_BYTES : self.words[END]].decode(errors="replace").strip()

    def read(self) -> list[Snapshot]:
        """Empty if there is no log, or the child began another during the read."""
        epoch, position, end = self.words[EPOCH], self.words[POSITION], self.words[END]
        text = self.log[_HEADER_BYTES : max(end, 0)]
        if not epoch or self.words[EPOCH] != epoch:
            return []
        return read_log(text, position)


def read_log(text: bytes, position: int) -> list[Snapshot]:
    """Reads as far as the log makes sense: a crash in C code may have scribbled on it."""
    sections: list[tuple[Report, list[str], set[str]]] = []  # with its ids, and those that ended
    try:
        for line in text.split(b"\n")[:-1]:
            if line.startswith(b"#"):
                heading, *ids = line[1:].decode().split("\1")
                sections.append((Report(*_read_heading(heading)), ids, set()))
                continue
            report, _, finished = sections[-1]
            if line.startswith(MARK) and line.count(4) >= 2:
                function_of_result(line.rpartition(b"\4")[2])  # a store will read that too
                finished.add(id_in(line))
                report.results.append(line + b"\n")
            else:
                verb, task_id, ms, body = line.split(b"\t", 3)
                report.outcomes.append(Outcome(task_id.decode(), _VERBS[verb], int(ms), body))
                finished.add(task_id.decode())
    except (ValueError, LookupError, RecursionError, msgspec.MsgspecError):
        position = NOWHERE
    return [_snapshot(*section, position) for section in sections]


def _snapshot(report: Report, ids: list[str], finished: set[str], position: int) -> Snapshot:
    report.outcomes = list({outcome.id: outcome for outcome in report.outcomes}.values())
    if not 0 <= position < len(ids):
        return Snapshot(report, None, [])
    unstarted = [task_id for task_id in ids[position + 1 :] if task_id not in finished]
    return Snapshot(report, None if ids[position] in finished else ids[position], unstarted)
