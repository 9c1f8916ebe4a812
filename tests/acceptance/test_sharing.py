"""Queues that nobody has put in order share a worker."""

import pytest

APP = """
    import time

    app, ledger = Conqueue(Configuration), Ledger()

    def work(name):
        ledger.note("start", name)
        time.sleep({seconds})

    worker = app.worker()
    for queue in {queues}:
        if queue.startswith("registered"):
            worker.register_task(queue, work)
        else:
            app.task(queue=queue, name=queue)(work)
"""
IDLE = [f"idle{number}" for number in range(20)]
FEW_AND_MANY = pytest.mark.parametrize("idle", [[], IDLE], ids=["few", "many"])


def prepare(project, client, queues, count=30, seconds=0.01):
    project.configure(POOLSIZE_PER_WORKER=1)
    project.write_module("myapp", APP.format(queues=queues, seconds=seconds))
    for queue in queues:
        for _ in range(0 if queue in IDLE else count):
            if queue.startswith("registered"):
                client.add_task(queue, queue)
            else:
                client.enqueue(queue, [queue], queue=queue)


def burst(project, worker="worker", **settings):
    source = (
        f"from myapp import *\nif __name__ == '__main__':\n    {worker}.listen_tasks(burst=True)"
    )
    assert project.start_script(source, **settings).wait() == 0
    return project.ledger.names("start")


def assert_shared(started, *queues):
    assert sorted(started) == sorted(queues * 30)
    assert all(started[: 15 * len(queues)].count(queue) >= 5 for queue in queues), started


@FEW_AND_MANY
@pytest.mark.parametrize("settings", [{}, {"CONCURRENCY": 3}, {"START_METHOD": "fresh"}], ids=str)
def test_decorated_queues_take_turns(project, client, idle, settings):
    prepare(project, client, ["bulk", "mail", *idle, "last"])
    assert_shared(burst(project, **settings), "bulk", "mail", "last")


def test_they_do_under_the_command_with_no_queue_named(project, client, ledger):
    prepare(project, client, ["bulk", "mail"])
    assert project.start_python("-m", "conqueue", "worker", "--app", "myapp", "--burst").wait() == 0
    assert_shared(ledger.names("start"), "bulk", "mail")


@FEW_AND_MANY
def test_a_named_order_is_strict(project, client, idle):
    prepare(project, client, ["bulk", "mail"])
    started = burst(project, f"app.worker({['mail', 'bulk', *idle]})", START_METHOD="fresh")
    assert started == ["mail"] * 30 + ["bulk"] * 30


@FEW_AND_MANY
def test_a_registered_queue_keeps_its_place_among_decorated_ones(project, client, idle):
    prepare(project, client, ["a", "b", "registered", "c", *idle, "d"])
    started = burst(project)
    assert_shared(started[:60], "a", "b")
    assert started[60:90] == ["registered"] * 30
    assert_shared(started[90:], "c", "d")


@pytest.mark.not_on_a_cluster("on a Cluster, a roster's order holds within a shard")
def test_it_does_so_far_down_a_roster(project, client):
    prepare(project, client, [*IDLE, "a", "b", "registered", "c"])
    started = burst(project)
    assert_shared(started[:60], "a", "b")
    assert started[60:] == ["registered"] * 30 + ["c"] * 30


def test_weights_keep_their_meaning(project, client):
    """Shares are as fine as claims, and a claim of tasks this slow is of one, on any machine."""
    prepare(project, client, ["bulk", "mail"], count=12, seconds=0.06)
    started = burst(project, QUEUES={"mail": {"weight": 5}})
    assert started[:12].count("bulk") == 2, started
