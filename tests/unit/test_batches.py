"""A task ends the same way whether it is the first of its batch, or one that is called directly."""

import asyncio
import functools
import json
import signal
import subprocess
import time
from contextlib import asynccontextmanager, closing, contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime

import pytest

from conqueue import Conqueue, TaskTimeout, current_task
from conqueue.lib.outcomes import MAX_LINE_BYTES, id_in
from conqueue.store.contract import Claimed, Details
from conqueue.worker.child import sizing
from conqueue.worker.child.host import Host
from conqueue.worker.child.serial import SerialRunner
from conqueue.worker.child.sizing import Recycling
from conqueue.worker.journal import RETRY_MS, TIMEOUT_AT, Journal


class Child:
    def __init__(self):
        self.app, self.journal, self.host = Conqueue(), Journal(), Host()
        self.recycling = Recycling()

    def run(self, calls, details=None, kind=b"c", handler=None, **options):
        """By task, the result's JSON or the outcome. A call is given as its list of arguments."""
        given = ({"type": "work", "args": one} if isinstance(one, list) else one for one in calls)
        payloads = [one if isinstance(one, bytes) else json.dumps(one).encode() for one in given]
        ids = [b"\1%d" % index for index in range(len(calls))]
        tickets = [one + b"\4\4" for one in ids]
        kinds = kind * len(calls)
        batch = Claimed("default", "claim", b"".join(ids), tickets, kinds, payloads, details or {})
        worker = self.app.worker()
        if handler:
            worker.register_task("default", handler, **options)
        workload = worker._workload()
        self.runner = SerialRunner(workload, self.host, self.journal, self.recycling, batches=True)
        with closing(self.runner):
            self.runner.start(batch)
        [self.report] = [report] = self.runner.collect()
        ended = {id_in(line): result_in(line) for line in report.results}
        ended |= {outcome.id: outcome for outcome in report.outcomes}
        return [ended[str(index)] for index in range(len(calls))]


def result_in(line):
    """It comes between the ticket and the function's name."""
    return json.loads(line.rpartition(b"\4")[2].partition(b"\t")[0])


@pytest.fixture
def child(monkeypatch):
    monkeypatch.setattr(sizing, "_LEAST_NS", 60 * 10**9)
    monkeypatch.setattr(sizing, "_MOST_NS", 60 * 10**9)
    return Child()


def test_each_task_has_its_own_details_and_options(child):
    @child.app.task(name="work", retries=5)
    def work(number):
        me = current_task()
        return [me.id, me.meta, me.key, me.is_last_attempt, me.data["args"]]

    details = {1: Details(meta='{"a":1}', key="k"), 2: Details(options='{"retries":0}')}
    assert child.run([[0], [1], [2], [3]], details) == [
        ["0", {}, None, False, [0]],
        ["1", {"a": 1}, "k", False, [1]],
        ["2", {}, None, True, [2]],
        ["3", {}, None, False, [3]],
    ]


def test_a_task_with_a_verdict_does_not_run_again(child):
    child.app.task(name="work")(lambda: 1)
    verdict = Details(attempt=2, verdict='{"type":"ProcessDied","message":"It died."}')
    assert child.run([[], []], {1: verdict})[1].verb == "confirm"


def test_a_wrapper_never_sees_a_call_that_does_not_fit(child):
    def work(number): ...

    @child.app.task(name="work")
    @functools.wraps(work)
    def forgiving(*args, **kwargs):
        with suppress(TypeError):
            return work(*args, **kwargs)

    _, many, new = child.run([[1], [1, 2], {"type": "work", "args": [1], "params": {"new": 1}}])
    assert (many.verb, new.verb) == ("fail", "unhandled")


def test_values_that_cannot_be_result_lines(child):
    values = [None, "x" * 2000, "x" * MAX_LINE_BYTES, {1: 2}, asyncio.sleep(0, "awaited")]
    child.app.task(name="work")(lambda index: values[index])
    _, short, long, changed, awaited = child.run([[index] for index in range(5)])
    assert (short, awaited) == (values[1], "awaited")
    assert (long.verb, changed.verb) == ("succeed", "succeed_unstored")


def test_a_batch_closes_before_its_journal_is_full(child):
    child.app.task(name="work")(lambda: "x" * 15_000)
    ended = child.run([[]] * 200)
    ran = sum(isinstance(one, str) for one in ended)
    assert 50 < ran < 200 and {one.verb for one in ended[ran:]} == {"hand_back"}
    assert child.journal.read()[0].report.count == 200


def test_the_supervisor_knows_each_tasks_timeout_and_retry(child):
    @child.app.task(name="work", timeout=60, retries=1, backoff=(5, 5))
    def work():
        return [child.journal.words[RETRY_MS], child.journal.words[TIMEOUT_AT] > 0]

    ended = child.run([[]] * 3, {1: Details(attempt=2, failures=1)})
    assert ended == [[5000, True], [-1, True], [5000, True]]
    assert child.journal.words[TIMEOUT_AT] == 0


@pytest.mark.parametrize("is_caught", [False, True])
@pytest.mark.parametrize("position", [0, 1])
def test_a_timeout_ends_the_tasks_programs(child, position, is_caught):
    programs = []

    @child.app.task(name="work", timeout=0.001, retries=0)
    def work(is_slow):
        if is_slow:
            programs.append(subprocess.Popen(["sleep", "60"], preexec_fn=ignore_term))
            time.sleep(0.002)
            with suppress(*[TaskTimeout] * is_caught):
                child.runner.interrupt()

    def ignore_term():
        signal.signal(signal.SIGTERM, signal.SIG_IGN)

    with child.host.offshoots.watched():
        ended = child.run([[False]] * position + [[True]])[-1]
    assert programs[0].wait(10) == -signal.SIGKILL
    assert ended is None if is_caught else b"ran for over 0.001 s" in ended.body


@dataclass
class Meeting:
    at: datetime


def test_a_mark_is_found_however_another_language_writes_it(child):
    @child.app.task(name="work")
    def work(meeting: Meeting):
        return meeting.at.fold

    pushed = rb'{"type": "work", "args": [{"at": "2026-10-25T02:30:00[fold\u003d1]"}]}'
    assert child.run([pushed], kind=b"r") == [1]


def swallows():
    with suppress(Exception):
        yield


def never_yields():
    return
    yield


def yields_twice():
    with suppress(Exception):
        yield
    yield


def replaces():
    try:
        yield
    finally:
        raise KeyError("the hook's")


def passes():
    yield


def as_async(hook):
    async def twin():
        generator = hook()
        with suppress(StopIteration):
            next(generator)
            while True:
                try:
                    yield
                except Exception as error:
                    generator.throw(error)
                else:
                    next(generator)

    return twin


@pytest.mark.parametrize("kind", [None, OSError, RuntimeError, StopIteration])
@pytest.mark.parametrize("hook", [swallows, never_yields, yields_twice, replaces, passes])
@pytest.mark.parametrize("asynchronous", ["nothing", "the handler", "both"])
def test_a_hook_behaves_as_contextlib_would_have_it(child, hook, kind, asynchronous):
    def work():
        if kind:
            raise kind("the handler's")

    async def async_work():
        work()

    async def as_contextlib():
        if asynchronous == "both":
            async with asynccontextmanager(as_async(hook))():
                await async_work()
        else:
            with contextmanager(hook)():
                await async_work()

    expected = None
    try:
        if asynchronous == "nothing":
            with contextmanager(hook)():
                work()
        else:
            asyncio.run(as_contextlib())
    except Exception as error:
        expected = [type(error).__name__, str(error)]

    child.app.task(name="work")(work if asynchronous == "nothing" else async_work)
    child.app.around_task(as_async(hook) if asynchronous == "both" else hook)
    (ended,) = child.run([[]])
    assert (ended and [json.loads(ended.body)[name] for name in ("type", "message")]) == expected


@pytest.mark.parametrize("odd", ["fails", "is long", "asks", "is no JSON", b"{"])
def test_the_journal_has_every_ending_around_an_odd_plain_task(child, odd):
    def work(data):
        if data == "fails":
            raise ValueError(data)
        if data == "asks":
            return current_task().id
        return {"is long": "x" * MAX_LINE_BYTES, "is no JSON": object(), "one": 1}.get(data)

    given = ["none", "none", "none", odd, "one", "none", odd, "none"]
    payloads = [one if isinstance(one, bytes) else json.dumps(one).encode() for one in given]
    ended = child.run(payloads, kind=b"d", handler=work)

    [in_journal] = [one.report for one in child.journal.read()]
    assert in_journal == child.report.with_only(child.report.results, child.report.outcomes)
    assert [ended[index] for index in (0, 1, 2, 4, 5, 7)] == [None, None, None, 1, None, None]
    verbs = {"fails": "retry", "is long": "succeed", "is no JSON": "succeed_unstored", b"{": "fail"}
    assert [getattr(ended[i], "verb", ended[i]) for i in (3, 6)] == [
        verbs.get(odd, str(i)) for i in (3, 6)
    ]


def test_each_plain_task_has_its_own_time_limit(child):
    def work(_):
        return child.journal.words[TIMEOUT_AT]

    limits = child.run([b"0"] * 4, kind=b"d", handler=work, timeout=60)
    assert time.monotonic_ns() < limits[0] < limits[1] < limits[2] < limits[3]


def test_plain_tasks_stop_as_soon_as_the_child_is_too_large(child):
    def work(is_greedy):
        if is_greedy:
            child.recycling._max_memory_mb = 1

    child.recycling = Recycling(max_memory_mb=10**6)
    ended = child.run([b"0", b"0", b"0", b"1", b"0"], kind=b"d", handler=work)
    assert [one and one.verb for one in ended] == [*[None] * 4, "hand_back"]
