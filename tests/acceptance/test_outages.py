"""Redis is away, frozen, full, or behind a network that misbehaves."""

import os
import signal
import time

import psutil
import pytest

from conqueue.lib.exceptions import ConqueueError, StoreError
from tests.acceptance.actions import hold, weigh
from tests.support.steps import fast, step
from tests.support.waiting import assert_stays, wait_until


@pytest.mark.parametrize(
    ("leave", "come_back", "seconds"),
    [("stop", "start", 0), ("stop", "start", 4), ("freeze", "thaw", 4)],
    ids=["restart", "down for two leases", "frozen for two leases"],
)
def test_an_outage_repeats_nothing(
    project, client, ledger, redis_server, leave, come_back, seconds
):
    project.configure(LEASE_SECONDS=2)
    during, after = client.add_tasks("jobs", [step(hold, "during"), step(hold, "after")])
    workers = [project.start_worker()]
    ledger.wait_for("holding", count=2)
    workers.append(project.start_worker())
    client.add_task("jobs", "before").result(timeout=20)

    getattr(redis_server, leave)()
    ledger.open_gate("during")
    ledger.wait_for("end", "during")
    assert_stays(lambda: all(worker.is_running() for worker in workers), seconds=seconds)
    getattr(redis_server, come_back)()

    assert client.add_task("jobs", "new").result(timeout=20) == "new"
    assert during.result(timeout=20) == "during"
    # Long enough for reaping to resume.
    assert_stays(lambda: after.status() == "running", seconds=4)
    ledger.open_gate("after")
    assert after.result(timeout=20) == "after"
    assert ledger.counts("start") == {"before": 1, "during": 1, "after": 1, "new": 1}


def test_script_flush_goes_unnoticed(project, client, ledger, redis_connection):
    project.start_worker()
    for batch in range(10):
        tasks = client.add_tasks("jobs", fast(100, batch))
        redis_connection.script_flush()
        assert [task.result(timeout=20) for task in tasks] == fast(100, batch)
    assert set(ledger.counts("start").values()) == {1}


def test_a_worker_carries_on_when_redis_comes_back_empty(project, client, redis_server):
    project.start_worker()
    client.add_task("jobs", "before").result(timeout=20)
    redis_server.kill()
    redis_server.start()
    assert client.add_task("jobs", "after").result(timeout=20) == "after"


def test_a_worker_started_before_redis_waits_and_says_why(project, client, redis_server):
    redis_server.stop()
    worker = project.start_worker()
    worker.wait_for_output(r"(?i)refused")
    redis_server.start()
    assert client.add_task("jobs", "first").result(timeout=20) == "first"


def test_a_worker_reconnects_within_15_seconds_of_a_silent_proxy(project, client, proxy):
    project.start_worker(REDIS_URL=proxy.url)
    client.add_task("jobs", "before").result(timeout=20)
    proxy.go_silent()
    assert client.add_task("jobs", "after").result(timeout=15) == "after"


@pytest.mark.parametrize("leave", ["stop", "freeze"])
@pytest.mark.parametrize("connected", [True, False], ids=["connected", "new client"])
def test_adding_fails_within_10_seconds(client, redis_server, leave, connected):
    if connected:
        client.add_task("jobs", "before")
    getattr(redis_server, leave)()
    started = time.monotonic()
    with pytest.raises(StoreError, match=redis_server.address) as raised:
        client.add_task("jobs", "refused")
    assert time.monotonic() - started < 10
    assert not raised.value.added


def test_an_add_that_a_frozen_redis_may_yet_run_is_reported_as_unsure(project, redis_server):
    client = project.client(WAIT_FOR_REPLICAS=0)
    client.add_task("jobs", "before")
    redis_server.freeze()
    with pytest.raises(StoreError) as raised:
        client.add_task("jobs", "late")
    redis_server.thaw()
    [task_id] = raised.value.unsure
    wait_until(lambda: len(client.queue("jobs")) == 2)
    assert client.get_task(task_id).info().data == "late"


def test_a_wrong_password_is_reported_without_the_password(project, redis_server):
    redis_server.connection.config_set("requirepass", "right-secret")
    client = project.client(REDIS_URL=f"redis://:wrong-secret@{redis_server.address}")
    with pytest.raises(StoreError, match=redis_server.address) as raised:
        client.add_task("jobs", "refused")
    assert "secret" not in str(raised.value)


def test_a_full_redis_refuses_adds_and_still_drains(project, client, ledger, redis_connection):
    tasks = client.add_tasks("jobs", [step(weigh, name, padding="x" * 5000) for name in fast(2000)])
    redis_connection.config_set("maxmemory", redis_connection.info()["used_memory"] // 2)
    changes = redis_connection.info()["rdb_changes_since_last_save"]
    with pytest.raises(StoreError, match=r"(?i)full") as raised:
        client.add_tasks("jobs", fast(10, "refused"))
    assert not raised.value.added
    assert not raised.value.unsure
    assert redis_connection.info()["rdb_changes_since_last_save"] == changes

    project.drain()
    assert {task.result(timeout=0) for task in tasks} == {5000}
    assert ledger.counts("start") == dict.fromkeys(fast(2000), 1)
    assert client.add_task("jobs", "room again").status() == "queued"


def test_a_redis_that_evicts_queues_is_refused(project, client, redis_connection):
    redis_connection.config_set("maxmemory", "1gb", "maxmemory-policy", "allkeys-lru")
    with pytest.raises(ConqueueError, match=r"(?s)allkeys-lru.*ALLOW_EVICTION"):
        client.add_task("jobs", "refused")
    assert redis_connection.llen("conqueue:jobs") == 0
    worker = project.start_worker()
    assert worker.wait() != 0
    assert "ALLOW_EVICTION" in worker.output


@pytest.mark.parametrize(
    ("maxmemory", "policy", "allowed"),
    [("1gb", "allkeys-lru", True), ("0", "allkeys-lru", False), ("1gb", "volatile-lru", False)],
)
def test_harmless_or_allowed_eviction_is_accepted(
    project, redis_connection, maxmemory, policy, allowed
):
    redis_connection.config_set("maxmemory", maxmemory, "maxmemory-policy", policy)
    project.configure(ALLOW_EVICTION=allowed)
    task = project.client().add_task("jobs", "accepted")
    project.drain()
    assert task.result(timeout=0) == "accepted"


def test_an_add_whose_reply_is_lost_adds_once(project, client, proxy):
    producer = project.client(REDIS_URL=proxy.url)
    producer.add_task("jobs", "loads the script")
    proxy.lose_next_reply()
    producer.add_tasks("jobs", fast(10))
    assert proxy.lost_replies == 1
    assert len(client.queue("jobs")) == 11


def test_a_resent_add_is_harmless_after_the_task_ran_and_left_nothing(project, ledger, proxy):
    project.configure(RESULT_TTL=0, POOLSIZE_PER_WORKER=1)
    project.start_worker()
    direct, producer = project.client(), project.client(REDIS_URL=proxy.url)
    producer.add_task("jobs", "loads the script")
    ledger.wait_for("end")

    def wait_for_the_task_to_be_settled():
        direct.add_task("jobs", "settles it")
        ledger.wait_for("end", "settles it")

    proxy.lose_next_reply(before_cut=wait_for_the_task_to_be_settled)
    producer.add_task("jobs", "once")
    direct.add_task("jobs", "last")
    ledger.wait_for("end", "last")
    assert proxy.lost_replies == 1
    assert ledger.names("start") == ["loads the script", "once", "settles it", "last"]


def test_a_worker_that_loses_replies_runs_each_task_once(project, client, ledger, proxy):
    proxy.lose_replies(every=5)
    project.start_worker(REDIS_URL=proxy.url, CRASH_RETRIES=0, RETRY_BEHAVIOUR=(False, 0))
    for batch in range(30):
        tasks = client.add_tasks("jobs", fast(50, batch))
        assert [task.result(timeout=20) for task in tasks] == fast(50, batch)
    assert proxy.lost_replies >= 10
    assert set(ledger.counts("start").values()) == {1}


def test_a_stop_during_an_outage_waits_to_record_what_a_dead_child_had_finished(
    project, client, ledger, redis_server
):
    task = client.add_task("jobs", step(hold, "finished"))
    worker = project.start_worker(POOLSIZE_PER_WORKER=1)
    pid = ledger.wait_for("holding").pid
    redis_server.stop()
    ledger.open_gate("finished")
    wait_until(lambda: ledger.entries("end") and psutil.Process(pid).status() == "sleeping")
    worker.signal(signal.SIGTERM)
    worker.wait_for_output("Stopping")
    os.kill(pid, signal.SIGKILL)
    assert_stays(worker.is_running, seconds=1)
    redis_server.start()
    assert (worker.wait(), task.result(timeout=0)) == (0, "finished")
