"""Endings: what is kept for task_ended hooks, for how long, and who sees it."""

import pytest

from conqueue import TaskNotFound
from conqueue.lib.codec import dump
from conqueue.lib.names import ENDINGS_SUFFIX
from conqueue.lib.records import TaskInfo
from conqueue.testing.contract.driver import DEATH, Driver, Hooked, successes
from conqueue.testing.contract.waiting import wait_until


@pytest.fixture
@staticmethod
def child(app):
    return Hooked(app, "worker.1")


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
    with child.store.watch(tasks[5].id, lambda: None):
        child.store.get(tasks[5].id, waiting=True)
    child.settle_as_supervisor(successes(batch, only=slice(10), ttl_ms=0))
    child.succeed(batch, ttl_ms=0)
    expected = [(t.id, "cancelled" if t is tasks[3] else "succeeded") for t in tasks]
    assert sorted(child.statuses()) == sorted(expected)


def test_an_outcome_that_was_fenced_off_is_no_ending(app, client, child, harness):
    task, late = client.add_task("jobs"), Hooked(app, "late.1")
    batch = late.claim()
    child.reap(late, harness)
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
    child.catch_up(skip_ms=120_000)
    expected = [(parent.id, "cancelled"), (dependent.id, "failed"), (late.id, "expired")]
    assert child.statuses() == expected


def test_a_purge_cancels_every_kind_of_task(client, child, harness):
    options = [{}, {"key": "k"}, {"delay": 60}, {"meta": {}}]
    tasks = [client.add_task("jobs", n, **one) for n, one in enumerate(options)]
    client.add_task("jobs", 4, depends_on=tasks[0])
    expected = [0, 1, 2, 3, 4]
    if harness.takes_raw_pushes:
        harness.push_raw("jobs", '{"data": "é"}', b"\xff\x00", b"\x01")
        expected += ["é", b"\xff\x00", b"\x01"]
    assert client.queue("jobs").purge() == len(expected)
    endings = child.endings()
    assert {info.status for info in endings} == {"cancelled"}
    assert sorted((info.data for info in endings), key=repr) == sorted(expected, key=repr)
    assert not any(client.queue("jobs").activity().outcomes.values())
    for info in endings:
        with pytest.raises(TaskNotFound):
            client.get_task(info.id)


def test_a_child_with_the_hook_takes_endings_ahead_of_tasks(client, child):
    _, cancelled = client.add_tasks("jobs", range(2))
    cancelled.cancel()
    assert [child.hooks.claim().queue for _ in range(2)] == ["jobs" + ENDINGS_SUFFIX, "jobs"]


def test_endings_are_no_tasks_to_those_who_look_and_ignore_pauses_and_limits(client, child):
    child.limit(max_running=1, rate=[1, 60_000])
    queue = client.queue("jobs")
    for task in client.add_tasks("jobs", range(3)):
        task.cancel()
    queue.pause()
    before = client.stats(), queue.activity().outcomes
    about = {"id": "worker", "host": "", "pid": 1, "queues": [], "started_ms": 0}
    child.about = dump(about | {"children": {child.hooks.lease: [1, 1]}}).decode()
    child.catch_up()
    batch = child.claim_endings(2)
    assert (len(batch.tickets), client.workers()[0].children[0].running) == (2, [])
    assert ([one.name for one in client.queues()], client.list_lengths()) == (["jobs"], {})
    child.hooks.succeed(batch)
    assert (client.stats(), queue.activity().outcomes) == before


@pytest.mark.parametrize("verb", ["retry", "crash", "fail", "condemn", "cancel", "unhandled"])
def test_whatever_becomes_of_its_hook_an_ending_is_tried_again_later(client, child, verb):
    (task := client.add_task("jobs")).cancel()
    for _ in range(4):
        child.hooks.settle(child.claim_endings(), verb, ms=30_000, body=DEATH)
        assert child.claim_endings() is None
        child.catch_up(skip_ms=61_000)
    assert child.statuses() == [(task.id, "cancelled")]


def test_a_queue_with_no_hook_keeps_nothing(app, client):
    child = Driver(app, "plain.1")
    client.add_tasks("jobs", range(2))[0].cancel()
    child.succeed(child.claim(2))
    assert Hooked(app, "next.1").endings() == []


def test_endings_wait_while_no_worker_is_up(app, client, child):
    child.leave()
    (task := client.add_task("jobs", result_ttl=0)).cancel()
    Driver(app, "elsewhere.1", ["other"])
    assert Hooked(app, "next.1").statuses() == [(task.id, "cancelled")]


def test_a_deploy_without_the_hook_drops_endings_once_the_last_hook_has_left(
    app, client, child, harness
):
    client.add_tasks("jobs", range(600))
    client.queue("jobs").purge()
    child.hooks.settle(child.claim_endings(5), "retry", ms=60_000)
    child.hooks.settle(child.claim_endings(1), "crash")
    child.claim_endings(5)
    new = Driver(app, "new.1")
    assert child.claim_endings(1)

    child.leave()
    new.finish_chores()
    client.add_task("jobs", result_ttl=0).cancel()
    new.leave()
    assert (harness.leftovers(), Hooked(app, "next.1").endings()) == ([], [])


def test_an_older_worker_without_the_hook_waits_for_a_restart(app, client, child, harness):
    with harness.started_ago(60):
        old = Driver(app, "old.1")
    child.leave()
    old.catch_up()
    (task := client.add_task("jobs")).cancel()
    assert Hooked(app, "next.1").statuses() == [(task.id, "cancelled")]


@pytest.mark.parametrize("served", [True, False])
def test_a_producers_own_hook_counts_until_a_worker_has_served_the_queue(app, client, served):
    app.on("task_ended")(print)
    if served:
        Driver(app, "plain.1").leave()
    (task := client.add_task("jobs")).cancel()
    assert Hooked(app, "next.1").statuses() == ([] if served else [(task.id, "cancelled")])


def test_a_task_that_a_tick_replaces_ends(client, child):
    client.add_schedule("tick", every=1, queue="jobs")
    task = client.run_schedule("tick")
    child.settle(child.claim(), "later", ms=60_000)
    wait_until(lambda: child.upkeep.beat() or task.status() != "scheduled")
    assert child.statuses() == [(task.id, "cancelled")]


def test_a_task_that_no_worker_could_run_ends(client, child, harness):
    task = client.add_task("jobs", meta={})
    child.settle(child.claim(), "unhandled")
    harness.backdate(task, "unhandled_since", 3_600_000)
    child.catch_up(skip_ms=60_000)
    child.settle(child.claim(), "unhandled")
    assert child.statuses() == [(task.id, "failed")]
