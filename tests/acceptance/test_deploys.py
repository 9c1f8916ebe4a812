"""Workers with different code and settings come and go."""

import signal

import pytest

from conqueue import TaskFailed
from tests.acceptance.actions import hold, sleep
from tests.support.steps import step
from tests.support.waiting import wait_until

APP = """
    import enum
    app = Conqueue(Configuration)

    class Tone(enum.Enum):
        CALM = "calm"
        {member}

    @app.task(name="greet")
    def greet(name, tone: Tone = Tone.CALM{parameter}):
        return name

    if __name__ == "__main__":
        app.worker().listen_tasks()
"""


def test_a_passing_worker_leaves_the_limits_and_their_removal_is_logged(project, client, ledger):
    owner = project.start_worker(QUEUES={"jobs": {"ordered": True}})
    owner.wait_for_output("limits of the queue jobs are now: ordered True")
    project.drain()
    successor = project.start_worker()
    wait_until(lambda: len(client.workers()) == 2)
    _, second = client.add_tasks("jobs", [step(hold, "first"), "second"], key="k")
    ledger.wait_for("holding")
    assert second.info().waiting_for == "an earlier task of its ordered key"
    ledger.open_gate("first")
    owner.stop()
    successor.wait_for_output("WARNING.*limits of the queue jobs are now: none.*ordered True")


@pytest.mark.parametrize("concurrency", [1, 5])
@pytest.mark.parametrize("by", [signal.SIGTERM, signal.SIGKILL])
def test_a_started_task_does_not_expire(project, client, ledger, concurrency, by):
    project.configure(SHUTDOWN_GRACE=0, LEASE_SECONDS=2, CONCURRENCY=concurrency)
    first = project.start_worker()
    client.add_task("jobs", "the worker is up").result(timeout=20)
    task = client.add_task("jobs", step(hold, "transfer"), expires=2)
    ledger.wait_for("holding")
    marker = client.add_task("idle", expires=2)
    wait_until(lambda: marker.status() == "expired")
    first.signal(by)
    first.wait()
    ledger.open_gate("transfer")
    project.start_worker()
    assert task.result(timeout=20) == "transfer"


@pytest.mark.not_on_a_cluster("it is about the worker's code")
@pytest.mark.parametrize(
    ("call", "cause"),
    [
        ("new.greet.enqueue('x', loud=True)", "loud"),
        ("new.greet.enqueue('x', new.Tone.CALM, True)", "too many positional"),
        ("new.greet.enqueue('x', new.Tone.LOUD)", "tone"),
        ("new.app.client().enqueue('greet', ['x'], {'loud': True})", "loud"),
    ],
)
def test_a_call_that_only_new_code_can_run_waits_for_it(project, client, call, cause):
    old = project.start_script(APP.format(member="", parameter=""))
    new = project.write_module("new", APP.format(member="LOUD = 'loud'", parameter=", loud=False"))
    producer = project.start_script(f"import new; print({call}.id)")
    assert producer.wait() == 0
    task = client.handle(producer.output)
    wait_until(lambda: cause in (task.info().waiting_for or ""))
    old.stop()
    project.start_python(new)
    assert (task.result(timeout=30), task.info().errors) == ("x", [])


@pytest.mark.not_on_a_cluster("it is about the worker's code")
def test_a_task_waits_while_its_finder_cannot_import_it(project, client):
    source = """
        import importlib
        app = Conqueue(Configuration)

        @app.task_finder
        def find(name):
            importlib.invalidate_caches()
            return importlib.import_module("late").run

        app.worker(["default"]).listen_tasks()
    """
    project.start_script(source)
    task = client.enqueue("late.run")
    wait_until(lambda: "No module named 'late'" in (task.info().waiting_for or ""))
    project.write_module("late", "def run(): return 'found'")
    assert task.result(timeout=30) == "found"


def test_a_tick_fails_the_task_that_it_replaces_and_the_hooks_run(project, client, ledger):
    source = """
        app = Conqueue(Configuration)

        @app.task(every=0.5, backoff=(60, 60))
        def backup():
            Ledger().note("start", "backup")
            raise OSError("no disk")

        @app.on("task_failed")
        def alert(task, error):
            Ledger().note("alert", task.id, error=str(error))

        app.worker().listen_tasks()
    """
    project.start_script(source)
    alert = ledger.wait_for("alert")
    with pytest.raises(TaskFailed, match="OSError: no disk"):
        client.handle(alert.name).result(timeout=20)
    info = client.handle(alert.name).info()
    assert ("OSError: no disk" in alert.error, info.attempts, len(info.errors)) == (True, 1, 1)


@pytest.mark.parametrize("kind", ["def", "async def"])
@pytest.mark.parametrize("concurrency", [1, 5])
def test_a_task_passes_its_unique_string_to_one_successor(project, ledger, kind, concurrency):
    source = f"""
        app = Conqueue(Configuration)

        @app.task
        {kind} page(number):
            Ledger().note("start", number)
            for _ in range(2 * (number < 3)):
                page.options(unique="import", delay=0.2).enqueue(number + 1)

        if __name__ == "__main__":
            page.options(unique="import").enqueue(1)
            app.worker().listen_tasks()
    """
    project.start_script(source, CONCURRENCY=concurrency)
    ledger.wait_for("start", 3)
    assert ledger.names("start") == [1, 2, 3]


def test_only_the_holders_own_handler_may_pass_its_unique_string_on(project, client, ledger):
    holder = client.add_task("jobs", step(hold, "holder"), unique="import")
    project.start_worker()
    ledger.wait_for("holding")
    assert client.add_task("jobs", "outsider", unique="import") == holder


@pytest.mark.parametrize("concurrency", [1, 5])
def test_a_worker_with_many_queues_keeps_their_order_limits_and_raw_pushes(
    project, client, ledger, store_url, concurrency
):
    queues = [f"q{number}" for number in range(600)]
    project.configure(POOLSIZE_PER_WORKER=1, CONCURRENCY=concurrency)
    project.configure(QUEUES={"q300": {"max_running": 1}})
    for queue in ("q599", "q300", "q1"):
        client.add_task(queue, queue, key="the same shard")
    project.drain(queues)
    assert concurrency > 1 or ledger.names("start") == ["q1", "q300", "q599"]

    project.start_worker(queues)
    limited = client.add_tasks("q300", [step(sleep, n, seconds=0.05) for n in "abc"])
    assert client.add_task("q598", "late").result(timeout=20) == "late"
    assert [task.result(timeout=20) for task in limited] == [None] * 3
    if not store_url.startswith("sqlite:"):  # only Redis takes raw pushes
        base = client._backend.store.topology.bases[0]
        client._backend.store.command(0, "RPUSH", f"{base}:q400", '{"data": "raw"}')
        ledger.wait_for("end", "raw")
    starts, ends = ([ledger.entries(e, n)[0].at for n in "abc"] for e in ("start", "end"))
    assert all(end <= start for end, start in zip(sorted(ends), sorted(starts)[1:], strict=False))


def test_the_limits_of_a_killed_worker_give_way_when_it_is_reaped(project, client):
    project.configure(LEASE_SECONDS=2)
    owner = project.start_worker(QUEUES={"jobs": {"max_running": 1}})
    owner.wait_for_output("are now: max_running 1")
    owner.kill_all()
    project.start_worker().wait_for_output("are now: none")
