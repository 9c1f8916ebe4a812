"""Schedules, which workers fire."""

import time
from itertools import pairwise

import pytest

from conqueue import ScheduleNotFound
from tests.acceptance.actions import echo, fail, hold
from tests.support.steps import step
from tests.support.waiting import assert_stays, wait_until


def next_run(client):
    return client.schedules()[0].next_run_at.timestamp()


def test_five_workers_add_one_task_a_tick_though_some_are_killed(project, client):
    workers = [project.start_worker(POOLSIZE_PER_WORKER=1) for _ in range(5)]
    wait_until(lambda: len(client.workers()) == 5)
    client.add_schedule("tick", every=0.4, queue="unserved", overlap=True)
    first, queue = next_run(client), client.queue("unserved")
    for count in (4, 8, 12):
        wait_until(lambda count=count: len(queue) >= count)
        workers.pop().kill_all()
    wait_until(lambda: len(queue) >= 20)
    client.remove_schedule("tick")
    periods = [
        int((task.info().added_at.timestamp() - first + 0.0005) / 0.4) for task in queue.tasks()
    ]
    assert periods[:20] == list(range(20))


def test_schedules_come_from_settings_and_decorators_and_stop_with_their_code(
    project, client, ledger
):
    source = """
        app = Conqueue(Configuration)

        @app.task(every=0.2)
        def poll():
            Ledger().note("polled", "")

        app.worker().listen_tasks()
    """
    daily = {"digest": {"cron": "@Daily", "timezone": "Europe/Berlin", "queue": "digest"}}
    old = project.start_script(source, SCHEDULES=daily)
    ledger.wait_for("polled", count=3)
    project.start_worker(SCHEDULES=daily)
    wait_until(lambda: len(client.workers()) == 2)
    digest, poll = client.schedules()
    assert (digest.cron, digest.last_run_at, poll.name) == ("@daily", None, "script_0.poll")
    assert poll.last_run_at < poll.next_run_at
    old.stop()
    wait_until(lambda: [schedule.name for schedule in client.schedules()] == ["digest"])
    with pytest.raises(ScheduleNotFound):
        client.run_schedule("script_0.poll")
    client.queue("default").purge()
    assert_stays(lambda: len(client.queue("default")) == 0, seconds=0.7)


def test_ticks_missed_in_downtime_become_one_run(project, client, ledger):
    project.configure(
        SCHEDULES={"s": {"every": 2, "queue": "jobs", "data": "tick", "overlap": True}}
    )
    worker = project.start_worker()
    due = wait_until(lambda: client.schedules() and next_run(client))
    worker.stop()
    before = len(ledger.entries("start"))
    wait_until(lambda: time.time() > due + 2)
    project.start_worker()
    wait_until(lambda: client.schedules() and next_run(client) > time.time())
    ledger.wait_for("end", count=before + 1)
    assert_stays(
        lambda: len(ledger.entries("start")) == before + 1 or time.time() > due + 4, seconds=0.3
    )


def test_a_tick_is_skipped_while_the_last_task_runs(project, client, ledger):
    client.add_schedule("s", every=0.1, queue="jobs", data=step(hold, "held"))
    project.start_worker()
    ledger.wait_for("holding")
    later = next_run(client) + 0.5
    wait_until(lambda: next_run(client) > later)
    assert (len(ledger.entries("start")), len(client.queue("jobs"))) == (1, 0)
    ledger.open_gate("held")
    ledger.wait_for("start", count=2)


def test_a_tick_replaces_a_task_that_waits_to_retry(project, client, ledger):
    client.add_schedule("s", every=0.3, queue="jobs", data=step(fail, "f"), backoff=(60, 60))
    project.start_worker()
    first = client.get_task(wait_until(lambda: client.schedules()[0].last_task_id))
    ledger.wait_for("start", count=3)
    wait_until(lambda: first.status() == "failed")
    assert (first.info().attempts, client.queue("jobs").stats().scheduled <= 1) == (1, True)


def test_a_schedule_is_replaced_run_and_removed_by_name(project, client):
    client.add_schedule("user-7", every=900, queue="jobs", data=1)
    first = next_run(client)
    for key in "abc":
        client.add_schedule("user-7", cron="0 0 1 1 *", queue="jobs", data=key, key=key)
    [schedule] = client.schedules()
    task = client.run_schedule("user-7")
    project.drain({"jobs": echo})
    assert (task.result(), client.schedules()[0].last_task_id) == ("c", task.id)
    assert first != schedule.next_run_at.timestamp() == next_run(client)
    assert client.remove_schedule("user-7") and not client.remove_schedule("user-7")
    with pytest.raises(ScheduleNotFound):
        client.run_schedule("user-7")


def test_adding_the_same_schedule_again_does_not_put_it_off(client):
    seen = []
    for data in range(3):
        client.add_schedule("s", every=900, queue="jobs", data=data)
        seen.append(next_run(client))
        wait_until(lambda: time.time() > seen[-1] - 900 + 0.005)
    assert all(one == other for one, other in pairwise(seen))


def test_the_latest_living_worker_has_the_say_even_over_the_key(project, client):
    def version(key):
        return {"s": {"every": 0.1, "queue": key, "key": key, "overlap": True}}

    def queues():
        return [schedule.queue for schedule in client.schedules()]

    project.start_worker(SCHEDULES=version("old"))
    wait_until(lambda: queues() == ["old"])
    canary = project.start_worker(SCHEDULES=version("canary"))
    wait_until(lambda: len(client.queue("canary")))
    client.queue("old").purge()
    assert_stays(lambda: len(client.queue("old")) == 0, seconds=0.5)
    canary.stop()
    wait_until(lambda: len(client.queue("old")))
    assert queues() == ["old"]
