"""`manage.py conqueue_worker`: what it finds and serves, its flags, and its connections."""

import json
import re
import signal
import sys

import psutil
import psycopg
import pytest

from conqueue import Conqueue
from tests.support.building import run
from tests.support.process import is_alive
from tests.support.waiting import wait_until

pytestmark = [pytest.mark.timeout(300), pytest.mark.xdist_group("django")]

APP = "from django.tasks import task_backends\napp = task_backends['default'].app"


@pytest.fixture
def client(redis_server):
    return Conqueue(REDIS_URL=redis_server.url).client()


def test_schedules_get_their_tasks_queue_and_policy_and_are_found_in_tasks_py(site, client):
    site.set("OPTIONS['SCHEDULES'] = {'digest': {'every': 3600, 'type': 'shop.more.digest'}}")
    source = """
        import time
        from django.tasks import task

        @task(queue_name="mail", timeout=0.2, retries=1, backoff=(0, 0))
        def digest():
            time.sleep(60)
    """
    site.add("shop/more.py", source)
    site.add("shop/tasks.py", APP)
    site.add("shop/tasks.py", "@app.task(queue='chores', every=3600)\ndef sweep(): return 'swept'")
    site.start("conqueue_worker")
    wait_until(lambda: len(client.schedules()) == 2, timeout=30)

    assert client.run_schedule("shop.tasks.sweep").result(timeout=20) == "swept"
    digest = client.run_schedule("digest")
    wait_until(lambda: digest.status() == "failed", timeout=20)
    info = digest.info()
    assert (info.queue, [error.type for error in info.errors]) == ("mail", ["TaskTimeout"] * 2)

    added, stored = site.shell(f"""
        client.add_schedule("at run time", every=3600, type="shop.more.digest")
        stored = task_backends["default"].get_result({digest.id!r})
        [[one.queue for one in client.schedules() if not one.in_code], stored.task.name]
    """)
    assert (added, stored) == (["mail"], "digest")


def test_with_no_queues_listed_it_serves_those_of_the_projects_tasks(site, client):
    site.set("BACKEND['QUEUES'] = []")
    site.add("shop/tasks.py", "@task(queue_name='reports')\ndef report(): return 'done'")
    foreign = client.enqueue("another.program", queue="foreign")
    early = site.shell("echo.using(queue_name='early').enqueue('kept').id")
    worker = site.start("conqueue_worker")
    served = wait_until(client.workers, timeout=30)[0].queues
    assert sorted(served) == ["default", "early", "reports"]

    ids = site.shell("[report.enqueue().id, echo.using(queue_name='late').enqueue().id]")
    assert site.output.count("No running worker serves the queue") == 1
    assert [client.handle(one).result(timeout=20) for one in (early, ids[0])] == ["kept", "done"]
    assert (foreign.status(), worker.stop()) == ("queued", 0)


@pytest.mark.parametrize(("queues", "shares"), [(["default", "mail"], False), ([], True)])
def test_only_a_listed_order_lets_one_queue_hold_up_another(site, queues, shares):
    site.set(f"BACKEND['QUEUES'] = {queues}")
    source = """
        @task
        def bulk():
            time.sleep(0.02)
            print("ran bulk")

        @task(queue_name="mail")
        def reset():
            print("ran reset")
    """
    site.add("shop/tasks.py", source)
    site.shell("[bulk.enqueue() for _ in range(10)], reset.enqueue(), work()\nNone")
    assert (re.findall(r"ran (\w+)", site.output)[-1] == "bulk") == shares


def test_it_takes_the_flags_of_conqueue_worker(site, redis_server):
    def flags(text):
        return set(re.findall(r"--[a-z-]+", text))

    plain = flags(run(sys.executable, "-m", "conqueue", "worker", "--help"))
    assert "--concurrency" in plain and plain <= flags(site.manage("conqueue_worker", "--help"))

    site.add("shop/tasks.py", APP)
    source = """
        import os, threading
        def where():
            return [os.getpid(), threading.current_thread() is threading.main_thread()]
    """
    site.add("plain.py", source)
    site.environment["CONQUEUE_REDIS_URL"] = "memory://"
    client = Conqueue(REDIS_URL=redis_server.url, PREFIX="other").client()
    usual = ["--burst", f"--url={redis_server.url}", "--prefix=other", "--module=plain"]

    task = client.enqueue("plain.where")
    worker = site.start("conqueue_worker", *usual, "--processes=0", "--app=shop.tasks")
    assert (task.result(timeout=30), worker.wait()) == ([worker.pid, True], 0)
    site.set("OPTIONS['START_METHOD'] = 'fresh'")
    task = client.enqueue("plain.where")
    worker = site.start("conqueue_worker", *usual, "--concurrency=3", "default")
    pid, on_main_thread = task.result(timeout=30)
    assert (pid == worker.pid, on_main_thread, worker.wait()) == (False, False, 0)


@pytest.mark.parametrize(
    ("argument", "status", "advice"),
    [
        ("mial", 1, "not in the backend's QUEUES: default, mail"),
        ("--processes=-1", 2, "not in the range"),
        ("--backend=other", 1, "Set TASKS['other']['BACKEND']"),
        ("--reload", 1, "drop one"),
    ],
)
def test_a_wrong_argument_names_its_fix(site, argument, status, advice):
    assert advice in site.manage("conqueue_worker", "--burst", argument, status=status)


def test_only_a_third_partys_tasks_module_may_lack_its_imports(site):
    site.add("site-packages/reusable/__init__.py", "")
    site.add("site-packages/reusable/tasks.py", "import celery")
    site.set("import sys; sys.path.append('site-packages'); INSTALLED_APPS.append('reusable')")
    assert "Skipping reusable.tasks: No module named" in site.manage("conqueue_worker", "--burst")
    site.add("shop/tasks.py", "import celery")
    assert "shop/tasks.py" in site.manage("conqueue_worker", "--burst", status=1)


def test_no_other_module_that_redis_names_is_imported(site, redis_connection):
    for name in ("outside.py", "shop/__main__.py"):
        site.add(name, "open('imported', 'w')")
    for name in ("outside.run", "shop.__main__.run", "shop.tasks.os", "shop.gone.run"):
        redis_connection.rpush("conqueue:default", json.dumps({"type": name}))
    assert site.manage("conqueue_worker", "--burst").count("waits for a worker") == 4
    assert not (site.folder / "imported").exists()


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT], ids=["TERM", "Ctrl-C"])
def test_reload_follows_edits_and_stops_gracefully(site, client, number):
    source = """
        @task
        def hold():
            print("holding")
            while not os.path.exists("go"):
                time.sleep(0.02)
            time.sleep({seconds})
            return "finished"
    """
    reloader = site.start("conqueue_worker", "--reload")
    try:
        reloader.wait_for_output("Worker started", timeout=40)
        if number == signal.SIGTERM:
            site.add("shop/tasks.py", "1 / 0")
            reloader.wait_for_output("(?s)ZeroDivisionError.*Save a file", timeout=40)
        tasks = site.folder / "shop/tasks.py"
        tasks.write_text(tasks.read_text().replace("1 / 0", ""))
        # Longer than a reload would wait for it.
        site.add("shop/tasks.py", source.format(seconds=3))
        reloader.wait_for_output("(?s)Worker started.*Worker started", timeout=40)
        task = client.enqueue("shop.tasks.hold")
        reloader.wait_for_output("holding", timeout=40)
        family = [process.pid for process in psutil.Process(reloader.pid).children(recursive=True)]
    finally:
        reloader.signal_group(number)  # the worker has a session of its own
    reloader.wait_for_output("(?s)holding.*Stopping")
    (site.folder / "go").touch()
    assert (reloader.wait(), task.result(timeout=0)) == (0, "finished")
    assert len(family) == 3 and not list(filter(is_alive, family))


def test_a_killed_reloader_leaves_nothing_running(site):
    reloader = site.start("conqueue_worker", "--reload")
    try:
        reloader.wait_for_output("Worker started", timeout=40)
        family = psutil.Process(reloader.pid).children(recursive=True)
    finally:
        reloader.signal_group(signal.SIGKILL)
    reloader.wait_for_output("Worker stopped")
    wait_until(lambda: not any(is_alive(process.pid) for process in family))


@pytest.mark.parametrize(("max_age", "expected"), [(0, [False, False]), (None, [False, True])])
def test_connections_never_cross_a_fork_and_stale_ones_are_closed(site, max_age, expected):
    site.set(f"DATABASES['default']['CONN_MAX_AGE'] = {max_age}")
    source = """
        connection.ensure_connection()

        @task
        def was_connected():
            before = connection.connection is not None
            connection.ensure_connection()
            return before
    """
    site.add("shop/tasks.py", source)
    source = """
        results = [was_connected.enqueue() for _ in range(2)]
        work()
        [fresh(result).return_value for result in results]
    """
    assert site.shell(source) == expected


@pytest.mark.parametrize("concurrency", [1, 3])
def test_every_handler_and_hook_gives_its_connection_back(site, database_url, concurrency):
    site.use_postgres(database_url)
    site.set(f"OPTIONS['CONCURRENCY'] = {concurrency}")
    source = """
        def query(where):
            connection.cursor().execute("SELECT 1")
            print("queried in", where)

        @task
        def fail():
            query("a task")
            raise KeyError

        @app.task
        async def coroutine():
            await sync_to_async(query)("a coroutine")

        @app.on("task_failed")
        def failed():
            query("task_failed")

        @app.on("task_ended")
        def ended():
            query("task_ended")

        @app.on("task_ended")
        async def also_ended():
            await sync_to_async(query)("an async hook")
    """
    site.add("shop/tasks.py", APP)
    site.add("shop/tasks.py", source)
    site.shell("[fail.enqueue().id, coroutine.enqueue().id]")
    worker = site.start("conqueue_worker")
    wait_until(lambda: worker.output.count("queried in") == 7, timeout=40)

    with psycopg.connect(database_url, autocommit=True) as own:
        count = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database()"
        wait_until(lambda: own.execute(count).fetchone() == (1,))


def test_a_task_cannot_spoil_the_next_ones_connection_language_or_zone(site, database_url):
    site.use_postgres(database_url)
    site.set("DATABASES['default']['CONN_MAX_AGE'] = None")
    source = """
        from django.utils import timezone, translation

        @task
        def cut_off():
            connection.cursor().execute("SELECT pg_terminate_backend(pg_backend_pid())")

        @task
        def half_way():
            transaction.atomic().__enter__()
            translation.activate("de")
            timezone.activate("Asia/Tokyo")

        @task(timeout=0.5)
        def slow():
            with transaction.atomic():
                connection.cursor().execute("SELECT pg_sleep(60)")

        @task
        def look():
            connection.cursor().execute("SELECT 1")
            zone = timezone.get_current_timezone_name()
            return [connection.in_atomic_block, translation.get_language(), zone]
    """
    site.add("shop/tasks.py", source)
    found = site.shell("""
        results = [[one.enqueue(), look.enqueue()][1] for one in (cut_off, half_way, slow)]
        work()
        [fresh(result).return_value for result in results]
    """)
    assert found == [[False, "en-us", "America/Chicago"]] * 3
