"""Which task runs when."""

from contextlib import ExitStack

import pytest

from tests.acceptance.actions import hold, sleep
from tests.support.steps import fast, step


@pytest.mark.not_on_a_cluster("on a Cluster, order holds within a shard")
def test_a_queue_is_first_in_first_out(project, client, ledger):
    names = fast(2000)
    for name in names[:50]:
        client.add_task("jobs", name)
    client.add_tasks("jobs", iter(names[50:]))
    project.drain(POOLSIZE_PER_WORKER=1)
    assert ledger.names("start") == names


def test_queues_registered_earlier_have_priority(project, client, ledger):
    for queue in ("a-low", "z-high", "m-middle"):
        client.add_tasks(queue, fast(300, queue))
    project.drain(["z-high", "m-middle", "a-low"], POOLSIZE_PER_WORKER=1)
    assert ledger.names("start") == fast(300, "z-high") + fast(300, "m-middle") + fast(300, "a-low")


def test_an_urgent_task_overtakes_a_backlog(project, client, ledger, request):
    client.add_tasks("low", [step(hold, "running"), *fast(100)])
    project.start_worker(["high", "low"], POOLSIZE_PER_WORKER=1)
    ledger.wait_for("start", "running")
    with ExitStack() as stack:
        # On a Cluster the news takes a moment to reach the node that the child listens to.
        nodes = request.getfixturevalue("cluster").nodes if "cluster" in request.node.name else []
        listeners = [stack.enter_context(node.connection.pubsub()) for node in nodes]
        for listener in listeners:
            listener.psubscribe("conqueue#wake:*")
            assert listener.get_message(timeout=20)["type"] == "psubscribe"
        client.add_task("high", "urgent")
        assert all(listener.get_message(timeout=20) for listener in listeners)
    ledger.open_gate("running")
    assert ledger.wait_for("start", count=2).name == "urgent"


def test_no_fast_task_waits_behind_a_slow_one(project, client, ledger):
    before = client.add_tasks("jobs", fast(2000, "before"))
    slow = client.add_task("jobs", step(hold, "slow"))
    after = client.add_tasks("jobs", fast(2000, "after"))
    project.start_worker()
    results = [task.result(timeout=20) for task in before + after]
    assert results == fast(2000, "before") + fast(2000, "after")
    assert slow.status() == "running"
    ledger.open_gate("slow")
    assert slow.result(timeout=20) == "slow"
    assert set(ledger.counts("start").values()) == {1}


def test_tasks_before_a_slow_one_have_results_though_no_child_is_free(project, client):
    *before, slow = client.add_tasks("jobs", [*fast(999), step(hold, "slow")])
    project.start_worker(POOLSIZE_PER_WORKER=1)
    assert [task.result(timeout=20) for task in before] == fast(999)
    assert slow.status() == "running"


def test_every_child_runs_a_task_at_once(project, client, ledger):
    client.add_tasks("jobs", [step(hold, name) for name in fast(6)])
    worker = project.start_worker(POOLSIZE_PER_WORKER="5")
    ledger.wait_for("start", count=5)
    assert {entry.pid for entry in ledger.entries("start")} == worker.children()
    assert len(worker.children()) == 5
    assert len(client.queue("jobs")) == 1


@pytest.mark.parametrize("in_children", [True, False])
def test_a_burst_worker_finishes_its_own_queues_and_returns(project, client, in_children):
    tasks = client.add_tasks("jobs", [*fast(100), step(sleep, "last", seconds=0.5)])
    other = client.add_task("other", "not for this worker")
    worker = project.drain(USE_MULTI_PROCESSING=in_children)
    assert {task.status() for task in tasks} == {"succeeded"}
    assert other.status() == "queued"
    assert not worker.family()


def test_a_burst_worker_with_nothing_to_do_returns_to_its_script(project):
    script = project.start_script("""
        worker = Conqueue(Configuration).worker()
        worker.register_task("jobs", print)
        worker.listen_tasks(burst=True)
        print("the script goes on")
    """)
    assert script.wait() == 0
    assert script.output.count("the script goes on") == 1


def test_two_prefixes_never_see_each_other(project, ledger):
    ours = project.client(PREFIX="shop").add_task("jobs", "ours")
    theirs = project.client(PREFIX="shop2").add_task("jobs", "theirs")
    project.drain(PREFIX="shop")
    assert (ours.status(), theirs.status()) == ("succeeded", "queued")
    assert ledger.names("start") == ["ours"]
