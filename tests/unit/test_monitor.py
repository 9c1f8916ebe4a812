"""What a supervisor makes of a child's journal. The tests write it, and set the clock."""

import logging
import signal
import time

import pytest

from conqueue.lib.codec import decode
from conqueue.lib.outcomes import MARK, Outcome, Report
from conqueue.store.contract import Trouble
from conqueue.worker import journal as words
from conqueue.worker.journal import Journal
from conqueue.worker.supervisor.monitor import Monitor
from conqueue.worker.supervisor.troubles import Troubles

LOG = logging.getLogger("monitor")
LINE = MARK + b"a\4\4null\n"
HANDED_BACK = [Outcome("c", "hand_back"), Outcome("d", "hand_back")]
KILL_SECONDS = words.KILL_AFTER_NS / 1e9


class FakeUpkeep:
    def __init__(self):
        self.reports, self.releases, self.cancels = [], [], set()

    def settle(self, lease, reports):
        assert lease == "worker.1" and not self.releases
        self.reports += reports

    def release(self, lease, death=None, running=0):
        self.releases.append((lease, death and decode(death)["type"], running))

    def cancelled(self, lease):
        return set(self.cancels)


class Scene:
    """A monitor with a child's journal, and the heartbeat as the monitor sees it."""

    def __init__(self):
        self.now_ns, self.signals = 10**12, 0
        self.upkeep, self.troubles = FakeUpkeep(), Troubles(LOG, "The store")
        self.journal = Journal()
        self.words = self.journal.words

    def new_lease(self):
        return "worker.1"

    def interrupt(self):
        self.signals += 1

    def run_second_task(self):
        """Of the batch a, b, c and d, which should take 10 ms."""
        self.words[words.STATE] = words.BUSY
        self.journal.begin(Report("claim", "jobs", 500), b"\1a\1b\1c\1d", 10_000_000)
        self.journal.write_line(LINE)
        self.words[words.POSITION] = 1

    def check(self, after_seconds=0):
        self.now_ns += int(after_seconds * 1e9)
        self.monitor.check()

    def time_out(self, after_seconds=0):
        self.words[words.TIMEOUT_AT] = self.now_ns + int(after_seconds * 1e9)

    def verdict(self):
        """The verb, the wait and the type of error with which task b was settled."""
        report = self.upkeep.reports[-1]
        verdict, *rest = report.outcomes
        assert (report.results, verdict.id, rest) == ([LINE], "b", HANDED_BACK)
        return verdict.verb, verdict.ms, decode(verdict.body)["type"] if verdict.body else None


@pytest.fixture
def scene(monkeypatch):
    scene = Scene()
    monkeypatch.setattr(time, "monotonic_ns", lambda: scene.now_ns)
    scene.monitor = Monitor(scene.journal, scene, LOG, scene.interrupt)
    yield scene
    scene.journal.close()


@pytest.fixture
def busy(scene):
    scene.run_second_task()
    return scene


def test_a_batch_that_is_on_time_is_left_alone(busy):
    busy.check(0.015)
    assert (busy.upkeep.reports, busy.signals) == ([], 0)


def test_an_overrun_settles_what_has_finished_and_hands_back_the_rest_once(busy):
    busy.check(0.03), busy.check(0.03)
    assert busy.upkeep.reports == [Report("claim", "jobs", 500, [LINE], HANDED_BACK)]
    assert (busy.upkeep.releases, busy.signals) == ([], 0)


def test_each_batch_that_overruns_is_rescued(busy):
    busy.check(0.03)
    busy.run_second_task()
    busy.check(0.03)
    assert len(busy.upkeep.reports) == 2


def test_an_outcome_that_holds_only_after_a_death_is_not_rescued(busy):
    busy.journal.write_outcome(condemned := Outcome("b", "condemn", 0, b"{}"))
    busy.check(0.03)
    busy.monitor.bury(-signal.SIGSEGV, killed_by_us=False)
    rescued, buried = (report.outcomes for report in busy.upkeep.reports)
    assert (rescued, buried) == (HANDED_BACK, [condemned, *HANDED_BACK])


@pytest.mark.parametrize(
    ("code", "how"), [(-signal.SIGSEGV, "was killed by SIGSEGV"), (0, "exited with status 0")]
)
def test_a_crash_is_charged_to_the_running_task_alone(busy, caplog, code, how):
    busy.monitor.bury(code, killed_by_us=False)
    assert busy.verdict() == ("crash", 0, "ProcessDied")
    assert busy.upkeep.releases == [("worker.1", "ProcessDied", 0)]
    assert caplog.messages == [f"A child {how}, running task b in jobs"]


def test_a_task_that_we_killed_is_not_charged(busy, caplog):
    busy.monitor.bury(-signal.SIGKILL, killed_by_us=True)
    assert busy.verdict() == ("interrupt", 0, None)
    assert (busy.upkeep.releases, caplog.messages) == ([("worker.1", None, 0)], [])


def test_a_child_that_finished_is_released_without_blame(scene, caplog):
    scene.words[words.STATE] = words.DONE
    scene.monitor.bury(0, killed_by_us=False)
    assert (scene.upkeep.reports, scene.upkeep.releases) == ([], [("worker.1", None, 0)])
    assert caplog.messages == []


def test_the_crash_of_a_concurrent_child_says_how_many_tasks_it_ran(scene):
    scene.words[words.STATE], scene.words[words.RUNNING] = words.BUSY, 7
    scene.monitor.bury(-signal.SIGKILL, killed_by_us=False)
    assert (scene.upkeep.reports, scene.upkeep.releases) == ([], [("worker.1", "ProcessDied", 7)])


@pytest.mark.parametrize("error", ["ProcessDied", "TaskTimeout"])
def test_a_task_that_ran_alone_is_named_so_that_a_claim_on_its_way_is_not_charged(scene, error):
    scene.words[words.STATE] = words.BUSY
    scene.journal.write_running(1, ("claim", "jobs", "a"))
    if error == "TaskTimeout":
        scene.time_out(after_seconds=-KILL_SECONDS - 1)
    scene.monitor.bury(-signal.SIGKILL, killed_by_us=error == "TaskTimeout")
    [report] = scene.upkeep.reports
    [(task_id, verb, company, body)] = report.outcomes
    assert (report.claim, task_id, verb, company) == ("claim", "a", "suspect", 1)
    assert (decode(body)["type"], scene.upkeep.releases) == (error, [("worker.1", error, 2)])


def test_a_task_that_ran_alone_and_had_ended_keeps_its_outcome(scene):
    scene.words[words.STATE] = words.BUSY
    scene.journal.write_running(1, ("claim", "jobs", "a"))
    scene.journal.clear(), scene.journal.publish()
    scene.journal.write_heading(Report("claim", "jobs", 500))
    scene.journal.write_line(LINE)
    scene.monitor.bury(-signal.SIGKILL, killed_by_us=False)
    assert scene.upkeep.reports == [Report("claim", "jobs", 500, [LINE])]


def test_a_timeout_is_signalled_when_it_is_due_and_then_has_time_to_work(busy):
    busy.time_out(after_seconds=1)
    busy.check(0.9)
    assert busy.signals == 0
    busy.check(0.2)
    assert (busy.signals, busy.monitor.ignores_interrupt()) == (1, False)
    busy.check(KILL_SECONDS)
    assert busy.monitor.ignores_interrupt()


@pytest.mark.parametrize(("retry_ms", "verdict"), [(700, ("retry", 700)), (-1, ("condemn", 0))])
def test_a_task_that_is_killed_for_its_timeout_spends_an_attempt(busy, caplog, retry_ms, verdict):
    busy.time_out()
    busy.words[words.RETRY_MS] = retry_ms
    busy.check(KILL_SECONDS + 0.1)
    busy.monitor.bury(-signal.SIGKILL, killed_by_us=True)
    assert busy.verdict() == (*verdict, "TaskTimeout")
    assert busy.upkeep.releases == [("worker.1", None, 0)]
    assert "ignored a timeout or cancel, running task b" in caplog.text


def test_a_timeout_with_no_known_task_makes_suspects_of_all(scene):
    scene.words[words.STATE], scene.words[words.RUNNING] = words.BUSY, 7
    scene.time_out()
    scene.check(KILL_SECONDS + 0.1)
    scene.monitor.bury(-signal.SIGKILL, killed_by_us=True)
    assert scene.upkeep.releases == [("worker.1", "TaskTimeout", 7)]


def test_a_cancel_reaches_the_journal_and_is_signalled_ever_more_rarely(busy):
    busy.upkeep.cancels = {("claim", "b")}
    signalled_at_ms = []
    for ms in range(0, 2000, 50):
        busy.check()
        signalled_at_ms += [ms] * (busy.signals - len(signalled_at_ms))
        busy.now_ns += 50_000_000
    assert signalled_at_ms == [0, 250, 750, 1750]
    assert [busy.journal.is_cancelled("claim", one) for one in "bc"] == [True, False]


def test_a_cancel_that_the_store_has_settled_is_signalled_no_more(busy):
    busy.upkeep.cancels = {("claim", "b")}
    busy.check()
    busy.upkeep.cancels = set()
    busy.check(1)
    assert (busy.signals, busy.journal.is_cancelled("claim")) == (1, False)


@pytest.mark.parametrize(
    ("cancelled", "is_killed"),
    [(("claim", "b"), True), (("claim", "c"), False), (("earlier", "b"), False)],
)
def test_a_child_is_killed_only_for_a_cancel_of_its_running_task(busy, cancelled, is_killed):
    busy.upkeep.cancels = {cancelled}
    busy.check()
    busy.check(KILL_SECONDS - 0.1)
    assert not busy.monitor.ignores_interrupt()
    busy.check(0.2)
    assert busy.monitor.ignores_interrupt() == is_killed


def test_a_child_that_has_moved_on_is_not_killed_for_a_cancel(busy):
    busy.upkeep.cancels = {("claim", "b")}
    busy.check()
    busy.words[words.POSITION] = 2
    busy.now_ns += 2 * words.KILL_AFTER_NS
    assert not busy.monitor.ignores_interrupt()


def test_the_end_of_the_grace_is_signalled_at_once_to_each_task(busy):
    busy.monitor.end_grace()
    busy.check(), busy.check()
    assert busy.signals == 1
    busy.words[words.POSITION] = 2
    busy.check()
    assert busy.signals == 2


def test_a_childs_trouble_is_passed_on_and_so_is_its_end(scene, caplog):
    caplog.set_level(logging.INFO)
    scene.journal.write_trouble(Trouble("outage", "It is away."))
    scene.check(), scene.check()
    assert str(scene.troubles.lasting(-1)) == "It is away."
    scene.journal.write_trouble(None)
    scene.check()
    assert [record.levelname for record in caplog.records] == ["WARNING", "INFO"]
    assert scene.troubles.lasting(-1) is None


def test_a_dead_childs_last_trouble_is_logged_and_does_not_last(scene, caplog):
    scene.journal.write_trouble(Trouble("refusal", "No LPOP."))
    scene.monitor.bury(1, killed_by_us=False)
    assert "No LPOP." in caplog.text and scene.troubles.lasting(-1) is None


def test_a_long_task_is_mentioned_once_in_five_minutes(busy, caplog):
    for seconds in (299, 2, 1, 300):
        busy.check(seconds)
    assert caplog.messages == [
        f"A child has been busy for {minutes} minutes, running task b in jobs"
        for minutes in (5, 10)
    ]


def test_a_slow_start_is_mentioned_once(scene, caplog):
    scene.check(29)
    assert caplog.messages == []
    scene.check(2), scene.check(60)
    assert caplog.text.count("has been starting for 30 s") == 1
