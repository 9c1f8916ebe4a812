"""Endings: what is kept for task_ended hooks, for how long, and who sees it."""

import pytest

from conqueue import Conqueue
from conqueue.lib.names import ENDINGS_SUFFIX
from conqueue.lib.records import TaskInfo
from conqueue.store.redis import schedules
from conqueue.store.redis.reading import read_ending
from tests.store.driver import DEATH, Driver, payloads, successes

HIDDEN = "jobs" + ENDINGS_SUFFIX


class Hooked(Driver):
    """A worker that has a task_ended hook."""

    def declaration(self, **facts):
        return super().declaration(hooked=True, **facts)

    def claim_endings(self, count=1000):
        while (answer := self.exchange(wants=[(HIDDEN, count)])).word == "again":
            pass
        return answer.batch

    def endings(self):
        infos = []
        while batch := self.claim_endings():
            infos += [read_ending(ending, 2**20) for ending in payloads(batch)]
            self.succeed(batch, ttl_ms=0)
        return infos

    def statuses(self):
        return [(info.id, info.status) for info in self.endings()]


@pytest.fixture
def child(app):
    return Hooked(app, "worker.1")


def is_recorded(child):
    return bool(child.redis("HEXISTS", "conqueue#queue:jobs", "hooked"))


def totals(child):
    return {name: child.redis("HVALS", name) for name in child.redis("KEYS", "*#totals:*")}


def keys_of_endings(child):
    return child.redis("KEYS", "*#ended") + child.redis("KEYS", "*#hooked")


@pytest.mark.parametrize("options", [{}, {"key": "k"}, {"meta": {"user": 7}}], ids=str)
@pytest.mark.parametrize("data", [{"é/": [2**60, [], 0.1]}, "x" * 5000], ids=["small", "large"])
def test_an_ending_is_the_tasks_info_with_its_payload(client, child, options, data):
    task = client.add_task("jobs", data, **options)
    child.succeed(child.claim(), {"answer": "ü"})
    (ending,) = child.endings()
    info = task.info()
    for name in TaskInfo.__struct_fields__:
        assert getattr(ending, name) == (data if name == "data" else getattr(info, name)), name


def test_each_task_of_a_batch_ends_once_though_some_gained_state_and_none_is_kept(client, child):
    tasks = client.add_tasks("jobs", range(20))
    batch = child.claim(20)
    tasks[3].cancel()
    child.link.run(0, "look_up", id=tasks[5].id, skip={}, watcher="someone")
    child.settle_as_supervisor(successes(batch, only=slice(10), ttl_ms=0))
    child.succeed(batch, ttl_ms=0)
    expected = [(t.id, "cancelled" if t is tasks[3] else "succeeded") for t in tasks]
    assert sorted(child.statuses()) == sorted(expected)


def test_an_outcome_that_was_fenced_off_is_no_ending(app, client, child):
    task, late = client.add_task("jobs"), Hooked(app, "late.1")
    batch = late.claim()
    child.reap(late)
    late.succeed(batch)
    assert (child.statuses(), task.status()) == ([], "queued")


def test_a_failed_task_ends_again_after_a_retry_but_not_when_it_is_deleted(client, child):
    task = client.add_task("jobs", 1)
    child.settle(child.claim(), "retry")
    assert child.endings() == []
    child.settle(child.claim(), "fail")
    task.retry()
    child.settle(child.claim(), "fail")
    task.delete()
    assert [(e.status, e.attempts, len(e.errors), e.data) for e in child.endings()] == [
        ("failed", 2, 2, 1),
        ("failed", 3, 3, 1),
    ]


def test_tasks_that_never_ran_end_too(client, child):
    parent = client.add_task("jobs", result_ttl=0)
    dependent = client.add_task("jobs", depends_on=parent)
    late = client.add_task("jobs", expires=60, result_ttl=0)
    parent.cancel()
    child.upkeep(skip_ms=120_000)
    expected = [(parent.id, "cancelled"), (dependent.id, "failed"), (late.id, "expired")]
    assert child.statuses() == expected


def test_a_purge_cancels_every_kind_of_task(client, child):
    options = [{}, {"key": "k"}, {"delay": 60}, {"meta": {}}]
    tasks = [client.add_task("jobs", n, **one) for n, one in enumerate(options)]
    client.add_task("jobs", 4, depends_on=tasks[0])
    child.redis("RPUSH", "conqueue:jobs", '{"data": "é"}', b"\xff\x00", b"\x01")
    assert client.queue("jobs").purge() == 8
    endings = child.endings()
    assert {info.status for info in endings} == {"cancelled"}
    expected = [0, 1, 2, 3, 4, "é", b"\xff\x00", b"\x01"]
    assert sorted((info.data for info in endings), key=repr) == sorted(expected, key=repr)
    assert totals(child) == {b"conqueue#totals:jobs": [b"0"]}
    assert child.redis("KEYS", "conqueue#task*") == []


def test_endings_are_no_tasks_to_those_who_look_and_ignore_pauses_and_limits(client, child):
    child.limit(max_running=1, rate=[1, 60_000])
    queue = client.queue("jobs")
    for task in client.add_tasks("jobs", range(3)):
        task.cancel()
    queue.pause()
    before = client.stats(), totals(child)
    child.upkeep(
        about='{"id": "worker", "host": "", "pid": 1, "queues": [], "started_ms": 0,'
        '"children": {"worker.1": [1, 1]}}'
    )
    batch = child.claim_endings(2)
    assert (len(batch.entries), client.workers()[0].children[0].running) == (2, [])
    assert ([one.name for one in client.queues()], client.list_lengths()) == (["jobs"], {})
    child.succeed(batch)
    assert (client.stats(), totals(child)) == before


@pytest.mark.parametrize("verb", ["retry", "crash", "fail", "condemn", "cancel", "unhandled"])
def test_whatever_becomes_of_its_hook_an_ending_is_tried_again_later(client, child, verb):
    (task := client.add_task("jobs")).cancel()
    for _ in range(4):
        child.settle(child.claim_endings(), verb, ms=30_000, body=DEATH)
        assert child.claim_endings() is None
        child.upkeep(skip_ms=61_000)
    assert child.statuses() == [(task.id, "cancelled")]


def test_a_queue_with_no_hook_keeps_nothing(app, client):
    child = Driver(app, "plain.1")
    client.add_tasks("jobs", range(2))[0].cancel()
    child.succeed(child.claim(2))
    assert keys_of_endings(child) == []


def test_endings_wait_while_no_worker_is_up(app, client, child):
    child.leave()
    (task := client.add_task("jobs", result_ttl=0)).cancel()
    Driver(app, "elsewhere.1", ["other"])
    assert Hooked(app, "next.1").statuses() == [(task.id, "cancelled")]


def test_a_deploy_without_the_hook_drops_endings_once_the_last_hook_has_left(app, client, child):
    client.add_tasks("jobs", range(600))
    client.queue("jobs").purge()
    child.settle(child.claim_endings(5), "retry", ms=60_000)
    child.settle(child.claim_endings(1), "crash")
    child.claim_endings(5)
    new = Driver(app, "new.1")
    assert is_recorded(new)

    child.leave()
    assert new.upkeep(declare=new.declaration()).next_timer_ms == 0
    while new.upkeep().next_timer_ms == 0:
        pass
    client.add_task("jobs", result_ttl=0).cancel()
    new.leave()
    assert (keys_of_endings(new), new.leftovers()) == ([], [])


def test_an_older_worker_without_the_hook_waits_for_a_restart_and_not_for_ever(app, client, child):
    old = Driver(app, "old.1")
    child.leave()
    old.upkeep(declare=old.declaration(age_ms=60_000))
    client.add_task("jobs").cancel()
    assert is_recorded(old)
    lapses = int(old.redis("HGET", f"conqueue#queue:{HIDDEN}", "lapses"))
    assert 3_500_000 < lapses - old.link.run(0, "time") <= 3_600_000
    assert float(old.redis("ZSCORE", "conqueue#hooked", "jobs")) == lapses


@pytest.mark.parametrize("lives", [True, False])
def test_the_record_of_a_queue_that_nobody_serves_lapses(app, client, child, lives):
    client.add_task("jobs").cancel()
    if not lives:
        child.leave()
    child.redis("HSET", f"conqueue#queue:{HIDDEN}", "lapses", 1)
    child.redis("ZADD", "conqueue#hooked", 1, "jobs")
    Driver(app, "elsewhere.1", ["other"])
    assert (is_recorded(child), bool(keys_of_endings(child))) == (lives, lives)


@pytest.mark.parametrize("served", [True, False])
def test_a_producers_own_hook_counts_until_a_worker_has_served_the_queue(app, client, served):
    app.on("task_ended")(print)
    if served:
        Driver(app, "plain.1").leave()
    (task := client.add_task("jobs")).cancel()
    assert Hooked(app, "next.1").statuses() == ([] if served else [(task.id, "cancelled")])


def test_a_task_that_a_tick_replaces_ends(client, child):
    client.add_schedule("tick", every=3600, queue="jobs")
    task = client.run_schedule("tick")
    child.settle(child.claim(), "later", ms=60_000)
    child.redis("HSET", "conqueue#schedule:tick", "next", 1)
    child.redis("ZADD", "conqueue#ticks", 1, "tick")
    schedules.fire_due(child.link, [0])
    assert child.statuses() == [(task.id, "cancelled")]


def test_a_task_that_no_worker_could_run_ends(client, child):
    task = client.add_task("jobs", meta={})
    child.redis("HSET", f"conqueue#task:{task.id}", "unhandled_since", 1)
    child.settle(child.claim(), "unhandled")
    assert child.statuses() == [(task.id, "failed")]


def test_a_full_redis_drains_while_hooks_run_and_holds_back_while_they_do_not(redis_server):
    app = Conqueue(REDIS_URL=redis_server.url)
    child = Hooked(app, "worker.1")
    app.client().add_tasks("jobs", range(8000))
    redis_server.call("CONFIG", "SET", "maxmemory", 1)
    while child.exchange(report := successes(child.claim(16), ttl_ms=0)).word != "full":
        pass
    kept = child.redis("LLEN", f"conqueue:{HIDDEN}")
    assert 0 < kept < 8000
    child.exchange(report, stopping=True)
    ended = len(child.endings())
    while batch := child.claim(16):
        assert child.exchange(successes(batch, ttl_ms=0)).word != "full"
        ended += len(child.endings())
    assert ended == 8000
