"""Batch handlers in real workers. The producer knows the queue's handler, as @app.batch's does."""

from itertools import accumulate

import pytest

from conqueue import Conqueue, TaskFailed
from tests.acceptance import batched
from tests.support.settings import configuration
from tests.support.waiting import assert_stays, wait_until

RUNNERS = {
    "serial": (batched.blocking, {}),
    "threads": (batched.blocking, {"CONCURRENCY": 4}),
    "coroutines": (batched.awaiting, {"CONCURRENCY": 4}),
}
each_runner = pytest.mark.parametrize("runner", RUNNERS)


@pytest.fixture
def client(store_url):
    app = Conqueue(configuration(REDIS_URL=store_url))
    app.worker().register_task("jobs", batched.blocking, batch_size=1)
    return app.client()


def start(project, runner="serial", settings=None, **options):
    handler, usual = RUNNERS[runner]
    options = {"batch_size": 16, "batch_wait": 0.2} | options
    return project.start_worker({"jobs": handler}, options=options, **usual | (settings or {}))


def calls(ledger):
    return [entry.items for entry in ledger.entries("call", "start")]


@each_runner
def test_a_full_batch_goes_at_once_and_the_rest_after_its_wait(project, client, ledger, runner):
    start(project, runner, batch_wait=1.5)
    wait_until(client.workers)
    tasks = [client.add_task("jobs", number) for number in range(20)]
    assert [task.result(20) for task in tasks] == [f"{number} done" for number in range(20)]
    assert calls(ledger) == [[*range(16)], [*range(16, 20)]]
    first_left = tasks[16].info()
    assert (first_left.started_at - first_left.added_at).total_seconds() >= 1.5


def test_a_burst_does_not_wait_for_a_batch_to_fill(project, client):
    task = client.add_task("jobs", 1)
    project.drain({"jobs": batched.blocking}, options={"batch_wait": 3600})
    assert task.result(0) == "1 done"


@each_runner
@pytest.mark.parametrize(
    ("poison", "error"), [("raise", "ValueError"), ("crash", "ProcessDied"), ("hang", "Timeout")]
)
def test_one_bad_item_fails_alone(project, client, runner, poison, error):
    tasks = client.add_tasks("jobs", [*range(5), poison, *range(2)])
    timeout = 0.7 if poison == "hang" else None
    start(project, runner, {"CRASH_RETRIES": 0}, retries=0, timeout=timeout)
    with pytest.raises(TaskFailed, match=error):
        tasks.pop(5).result(60)
    assert [(task.result(60)[2:], task.info().errors) for task in tasks] == [("done", [])] * 7


@pytest.mark.not_on_a_cluster("It is about the supervisor, and takes long")
def test_an_item_that_ignores_its_timeout_is_found_too(project, client):
    bad, good = client.add_tasks("jobs", ["ignore", 1])
    start(project, settings={"CRASH_RETRIES": 0}, timeout=0.3)
    with pytest.raises(TaskFailed, match="Timeout"):
        bad.result(60)
    assert (good.result(60), good.info().errors) == ("1 done", [])


@each_runner
def test_a_cancel_only_discards_that_items_outcome(project, client, ledger, runner):
    held, other = client.add_tasks("jobs", ["hold", 1])
    start(project, runner)
    ledger.wait_for("call", "start")
    assert held.cancel()
    assert_stays(lambda: other.status() == "running", seconds=0.5)
    ledger.open_gate("hold")
    assert other.result(20) == "1 done"
    assert (held.status(), len(calls(ledger))) == ("cancelled", 1)


@each_runner
def test_a_deploy_hands_a_call_back_uncharged(project, client, ledger, runner):
    tasks = client.add_tasks("jobs", ["hold", 1, 2])
    worker = start(project, runner, {"SHUTDOWN_GRACE": 0.1}, retries=0)
    ledger.wait_for("call", "start")
    worker.stop()
    assert [(task.status(), task.info().errors) for task in tasks] == [("queued", [])] * 3


@pytest.mark.parametrize("runner", ["serial", "threads"])
def test_max_running_counts_calls_and_a_rate_counts_items(project, client, ledger, runner):
    tasks = client.add_tasks("jobs", ["hold"] * 40)
    limits = {"max_running": 2, "rate": "36/h"}
    start(project, runner, {"QUEUES": {"jobs": limits}, "POOLSIZE_PER_WORKER": 3})
    ledger.wait_for("call", "start", count=2)
    assert_stays(lambda: len(calls(ledger)) == 2, seconds=0.5)
    ledger.open_gate("hold")
    tasks[35].result(20)
    assert [*map(len, calls(ledger))] == [16, 16, 4]
    steps = [1 if entry.name == "start" else -1 for entry in ledger.entries("call")]
    assert max(accumulate(steps)) == 2


@pytest.mark.parametrize("method", ["fork", "fresh"])
def test_a_decorated_handler_runs_beside_other_tasks(project, client, ledger, method):
    source = """
        app = Conqueue(Configuration)
        app.on("task_failed")(lambda task, error: Ledger().note("failed", task.data))

        @app.batch(queue="rows", wait=0.1, retries=0)
        def save(rows: list[int]) -> list[int | Exception]:
            return [-row if row else ValueError() for row in rows]

        @app.task
        def count():
            return [task.result() for task in save.enqueue_many([1, 2])]

        if __name__ == "__main__":
            app.worker().listen_tasks()
    """
    project.write_module("saving", source)
    project.start_python("saving.py", START_METHOD=method)
    client.add_task("rows", 0)
    assert client.enqueue("saving.count").result(30) == [-1, -2]
    assert ledger.wait_for("failed").name == 0
