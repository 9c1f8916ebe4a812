"""task_ended hooks in real workers."""

import sqlite3
from contextlib import closing

import pytest

from tests.support.waiting import wait_until

APP = """
    import os, signal, sqlite3, time
    from contextlib import closing

    app, ledger = Conqueue(Configuration), Ledger()

    @app.task(retries=0, result_ttl=0)
    def work(name, action=""):
        Ledger().note("start", name)
        if action == "fail":
            raise ValueError(name)
        if action == "hold":
            ledger.wait_at_gate(name)
        if action == "die":
            os.kill(os.getpid(), signal.SIGKILL)
        if action == "dawdle":
            time.sleep(0.02)
        return name

    def name_of(info):
        return info.data["args"][0]
"""

TABLE = """
    def execute(*statement):
        with closing(sqlite3.connect("table.db", timeout=20)) as database, database:
            database.execute(*statement)

    @app.around_add
    def insert(addition):
        (promised,), (call,) = addition.ids, addition.payloads
        execute("INSERT INTO tasks VALUES (?, ?, 'added', NULL)", (promised, call["args"][0]))
        yield
        if not addition.is_new[0]:
            execute("DELETE FROM tasks WHERE id = ?", (promised,))

    @app.on("task_ended")
    def update(info):
        detail = info.errors[-1].type if info.errors else info.result
        change = "UPDATE tasks SET status = ?, detail = ? WHERE id = ?"
        execute(change, (info.status, detail, info.id))
"""

NOTES = """
    @app.on("task_ended")
    def note(info):
        ledger.note("ended", name_of(info), status=info.status)
"""

CONCURRENCIES = pytest.mark.parametrize("concurrency", [1, 4])


def start(project, burst=False, queues=None, **settings):
    source = f"from myapp import app\napp.worker({queues}).listen_tasks(burst={burst})"
    return project.start_script(source, **settings)


def run(project, source):
    assert project.start_script(f"from myapp import *\n{source}").wait() == 0


@CONCURRENCIES
def test_a_table_that_hooks_keep_is_exact(project, ledger, concurrency):
    project.configure(CONCURRENCY=concurrency, LEASE_SECONDS=2, CRASH_RETRIES=1)
    project.write_module("myapp", APP + TABLE)
    run(project, "execute('CREATE TABLE tasks (id PRIMARY KEY, name, status, detail)')")
    first = start(project)
    run(project, "work.enqueue('survivor', 'hold')")
    ledger.wait_for("start", "survivor")
    first.kill_all()

    adds = [
        "work.enqueue('plain')",
        "[work.options(unique='u').enqueue(name) for name in ('first', 'second')]",
        "work.enqueue('cancelled').cancel()",
        "work.options(delay=600, expires=0.1).enqueue('expired')",
        "work.options(depends_on=work.enqueue('parent', 'fail')).enqueue('dependent')",
        "work.enqueue('crashes', 'die')",
        "work.options(delay=600).enqueue('purged')",
    ]
    run(project, "\n".join(adds))
    ledger.open_gate("survivor")
    start(project)

    def rows(count):
        with closing(sqlite3.connect(project.folder / "table.db", timeout=20)) as database:
            found = database.execute("SELECT name, status, detail FROM tasks").fetchall()
        return sum(status != "added" for _, status, _ in found) >= count and sorted(found)

    wait_until(lambda: rows(8), timeout=60)
    project.client().queue("default").purge()
    assert wait_until(lambda: rows(9)) == [
        ("cancelled", "cancelled", None),
        ("crashes", "failed", "ProcessDied"),
        ("dependent", "failed", "DependencyFailed"),
        ("expired", "expired", None),
        ("first", "succeeded", "first"),
        ("parent", "failed", "ValueError"),
        ("plain", "succeeded", "plain"),
        ("purged", "cancelled", None),
        ("survivor", "succeeded", "survivor"),
    ]


@CONCURRENCIES
@pytest.mark.parametrize("trouble", ["raise OSError('it is down')", "os._exit(1)"])
def test_a_hook_is_tried_again_and_the_handler_is_not(project, ledger, concurrency, trouble):
    hook = f"""
    @app.on("task_ended")
    def broken(info):
        if name_of(info) == "bad" and not ledger.gate_is_open("mended"):
            ledger.note("tried", "bad")
            {trouble}
    """
    project.write_module("myapp", APP + hook + NOTES)
    worker = start(project, CONCURRENCY=concurrency, CRASH_RETRIES=0)
    run(project, "work.enqueue('bad')")
    ledger.wait_for("tried", count=3, timeout=40)
    run(project, "work.enqueue('good')")
    ledger.wait_for("ended", "good")
    ledger.open_gate("mended")
    stats = project.client().stats
    seen = len(ledger.entries("ended", "bad"))
    ledger.wait_for("ended", "bad", count=seen + 1, timeout=40)
    assert ledger.counts("start")["bad"] == 1
    assert [(one.name, one.scheduled, one.failed) for one in stats()] == [("default", 0, 0)]
    assert ("it is down" if "raise" in trouble else "exited with status 1") in worker.output


@pytest.mark.not_on_a_cluster(reason="it takes long, and the limit is the child's own")
def test_a_hook_that_hangs_is_stopped_and_tried_again(project, ledger):
    hook = """
    @app.on("task_ended")
    def hang():
        if not ledger.entries("hung"):
            ledger.note("hung", "hook")
            time.sleep(300)
    """
    project.write_module("myapp", APP + hook + NOTES)
    run(project, "work.enqueue('one')")
    worker = start(project)
    ledger.wait_for("ended", "one", timeout=40)
    assert "The task_ended hook for task" in worker.output


@pytest.mark.not_on_a_cluster(reason="the slots are the child's own")
def test_hooks_that_wait_leave_half_of_a_childs_slots_to_tasks(project, ledger):
    hook = """
    @app.on("task_ended")
    def wait(info):
        Ledger().note("waiting", name_of(info))
        ledger.wait_at_gate("database")
    """
    project.write_module("myapp", APP + hook + NOTES)
    run(project, "work.enqueue_many(zip(range(30)))")
    start(project, CONCURRENCY=4, POOLSIZE_PER_WORKER=1)
    ledger.wait_for("start", count=30, timeout=9)
    ledger.wait_for("waiting", count=2)
    assert len(ledger.entries("waiting")) == 2
    ledger.open_gate("database")
    ledger.wait_for("ended", count=30)


@CONCURRENCIES
def test_a_busy_queue_does_not_starve_endings(project, ledger, concurrency):
    project.write_module("myapp", APP + NOTES)
    run(project, "work.enqueue_many((n, 'dawdle') for n in range(150))")
    assert start(project, True, CONCURRENCY=concurrency, POOLSIZE_PER_WORKER=1).wait() == 0
    assert sorted(ledger.names("ended")) == list(range(150))
    assert ledger.entries("ended")[50].at < ledger.entries("start")[120].at


@pytest.mark.not_on_a_cluster(reason="the time is the child's own")
def test_slow_hooks_do_not_starve_tasks(project, ledger):
    hook = "\n    app.on('task_ended')(lambda: time.sleep(0.1))\n"
    project.write_module("myapp", APP + hook + NOTES)
    run(project, "work.enqueue_many(zip(range(500)))\napp.client().queue('default').purge()")
    run(project, "work.enqueue('urgent')")
    start(project, POOLSIZE_PER_WORKER=1)
    urgent = ledger.wait_for("start", "urgent")
    assert sum(entry.at < urgent.at for entry in ledger.entries("ended")) < 100


@pytest.mark.parametrize(
    "settings", [{"START_METHOD": "fresh"}, {"USE_MULTI_PROCESSING": False}], ids=str
)
def test_a_burst_with_many_queues_runs_every_ending_even_of_a_paused_queue(
    project, ledger, settings
):
    project.write_module("myapp", APP + NOTES)
    queues = [f"q{number}" for number in range(30)]
    run(
        project,
        f"tasks = [work.options(queue=name).enqueue(name) for name in {queues}]\n"
        "tasks[-1].cancel()\napp.client().queue('q29').pause()",
    )
    assert start(project, True, queues, **settings).wait() == 0
    assert sorted(ledger.names("ended")) == sorted(queues)


def test_a_deploy_without_the_hook_leaves_no_endings(project, ledger):
    for hooks, adds in ((NOTES, ""), ("", "work.enqueue('unseen').cancel()"), (NOTES, "")):
        project.write_module("myapp", APP + hooks)
        run(project, adds)
        assert start(project, True).wait() == 0
    run(project, "work.enqueue('seen').cancel()")
    assert start(project, True).wait() == 0
    assert ledger.names("ended") == ["seen"]


@pytest.mark.not_on_a_cluster(reason="the loop is the child's own")
@CONCURRENCIES
def test_an_async_hook_runs_on_the_loop_that_child_start_had(project, ledger, concurrency):
    hooks = """
    import asyncio
    loops = []

    @app.on("child_start")
    async def connect():
        loops.append(asyncio.get_running_loop())

    @app.on("task_ended")
    async def note(info):
        ledger.note("ended", name_of(info), at_home=loops == [asyncio.get_running_loop()])
    """
    project.write_module("myapp", APP + hooks)
    run(project, "work.enqueue('one')")
    assert start(project, True, CONCURRENCY=concurrency).wait() == 0
    assert [entry.at_home for entry in ledger.entries("ended")] == [True]


@pytest.mark.not_on_a_cluster(reason="the pool is the child's own")
def test_endings_run_under_gevent_and_weights(project, ledger):
    project.write_module("myapp", APP + NOTES)
    run(project, "work.enqueue_many(zip(range(200)))")
    settings = {"POOL": "gevent", "CONCURRENCY": 8, "QUEUES": {"default": {"weight": 2}}}
    assert start(project, True, **settings).wait() == 0
    assert sorted(ledger.names("ended")) == list(range(200))
