"""FAILED_TTL in real workers."""

from tests.acceptance.actions import fail
from tests.support.steps import step
from tests.support.waiting import wait_until


def failed(client):
    return {stats.name: stats.failed for stats in client.stats() if stats.failed}


def test_a_worker_deletes_old_failures_of_its_own_queues_only(project, client):
    for queue in ("jobs", "other"):
        client.add_task(queue, step(fail, "earlier"), retries=0)
    project.drain(["jobs", "other"])
    project.start_worker(FAILED_TTL=2)
    later = client.add_task("jobs", step(fail, "later"), retries=0)
    wait_until(lambda: later.status() == "failed")
    wait_until(lambda: failed(client) == {"other": 1})


def test_a_burst_gets_to_every_queue(project, client):
    queues = [f"q{number}" for number in range(600)]
    client.add_tasks("q599", [step(fail, "broken")] * 300, retries=0)
    project.drain(["q599"])
    project.drain(queues, FAILED_TTL=3600)
    assert failed(client) == {"q599": 300}
    project.drain(queues, FAILED_TTL=0.01)
    assert failed(client) == {}
