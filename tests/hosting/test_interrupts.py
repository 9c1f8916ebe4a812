"""A timeout, a cancel and a deploy reach the handler, its query and its programs."""

import fcntl
import os
import signal
import subprocess
import sys
import termios

import psycopg
import pytest

from tests.hosting.conftest import MODES
from tests.support.ledger import FOLDER_VARIABLE
from tests.support.process import is_alive
from tests.support.project import ROOT
from tests.support.settings import SETTINGS_VARIABLE
from tests.support.waiting import wait_until

NAMES = {"timeout": "TaskTimeout", "cancel": "TaskCancelled", "deploy": "TaskInterrupted"}
STATUSES = {"timeout": "failed", "cancel": "cancelled", "deploy": "queued"}
NOTE_HOW_IT_ENDS = """
    @app.around_task
    def watch():
        try:
            yield
        except BaseException as error:
            note("ended by", type(error).__name__)
            raise
"""


def add_and_stop(shop, how, worker, function, has_started):
    task = shop.add(function, timeout=2 if how == "timeout" else None)
    wait_until(has_started)
    if how == "cancel":
        task.cancel()
    elif how == "deploy":
        assert worker.stop() == 0
    wait_until(lambda: task.status() == STATUSES[how])
    return task


@pytest.mark.parametrize(
    ("mode", "function"),
    [
        ("pool", "plain"),
        ("pool", "awaited"),
        ("no pool", "plain"),
        ("concurrent", "awaited"),
        ("concurrent, no pool", "awaited"),
        ("gevent", "plain"),
    ],
)
def test_a_deploy_that_outlasts_the_grace_lets_the_handler_clean_up(shop, ledger, mode, function):
    source = """
        @app.task
        def plain():
            try:
                note("locked", current_task().stopping)
                time.sleep(60)
            finally:
                time.sleep(0.5)
                note("released", current_task().stopping)

        @app.task
        async def awaited():
            try:
                note("locked", current_task().stopping)
                await asyncio.sleep(60)
            finally:
                await asyncio.sleep(0.5)
                note("released", current_task().stopping)

        app.on("child_stop")(lambda: note("stopped", ""))
    """
    worker = shop.start(source, NOTE_HOW_IT_ENDS, mode=mode, SHUTDOWN_GRACE=0.2)
    task = add_and_stop(shop, "deploy", worker, function, lambda: ledger.entries("locked"))
    assert (ledger.names("locked"), ledger.names("released")) == ([False], [True])
    assert (ledger.names("ended by"), ledger.names("stopped")) == (["TaskInterrupted"], [""])
    assert task.info().errors == []
    assert "ERROR" not in worker.output


@pytest.mark.parametrize("mode", ["concurrent", "concurrent, no pool"])
def test_a_deploy_hands_back_a_thread_that_cannot_be_interrupted(shop, ledger, mode):
    source = "@app.task\ndef work():\n    note('start', '')\n    time.sleep(60)"
    worker = shop.start(source, mode=mode, SHUTDOWN_GRACE=0.2)
    task = add_and_stop(shop, "deploy", worker, "work", lambda: ledger.entries("start"))
    assert task.info().errors == []


def test_an_error_in_the_clean_up_is_logged_and_spends_no_retry(shop, ledger):
    source = """
        @app.task
        def work():
            try:
                note("start", "")
                time.sleep(60)
            finally:
                raise OSError("no such lock")
    """
    worker = shop.start(source, SHUTDOWN_GRACE=0)
    add_and_stop(shop, "deploy", worker, "work", lambda: ledger.entries("start"))
    assert "OSError: no such lock" in worker.output


def test_a_handler_may_hand_itself_back_only_while_its_worker_stops(shop, ledger):
    source = """
        @app.task
        def impatient(): raise TaskInterrupted

        @app.task
        def polite():
            note("start", "")
            while not current_task().stopping:
                time.sleep(0.01)
            raise TaskInterrupted
    """
    worker, impatient = shop.start(source, SHUTDOWN_GRACE=600), shop.add("impatient")
    add_and_stop(shop, "deploy", worker, "polite", lambda: ledger.entries("start"))
    assert impatient.status() == "failed"


def queries(database_url):
    with psycopg.connect(database_url) as connection:
        sleeping = "wait_event = 'PgSleep' AND datname = current_database()"
        return connection.execute(f"SELECT pid FROM pg_stat_activity WHERE {sleeping}").fetchall()


QUERIES = """
    import psycopg

    @app.on("child_start")
    async def connect():
        global plain_connection, async_connection
        plain_connection = psycopg.connect({url!r})
        async_connection = await psycopg.AsyncConnection.connect({url!r})

    @app.task
    def plain(seconds=60):
        with plain_connection.transaction():
            plain_connection.execute("SELECT pg_sleep(%s)", [seconds])
        return os.getpid()

    @app.task
    async def awaited(seconds=60):
        async with async_connection.transaction():
            await async_connection.execute("SELECT pg_sleep(%s)", [seconds])
        return os.getpid()

    @app.task
    async def on_a_thread(seconds=60):
        return await asyncio.to_thread(plain, seconds)
"""


@pytest.mark.parametrize(
    ("how", "mode", "function"),
    [
        *((how, "pool", "plain") for how in NAMES),
        ("timeout", "no pool", "plain"),
        ("timeout", "pool", "awaited"),
        ("cancel", "concurrent", "awaited"),
    ],
)
def test_a_stop_cancels_the_query_and_spares_its_connection(
    shop, ledger, database_url, how, mode, function
):
    source = QUERIES.format(url=database_url)
    worker = shop.start(source, NOTE_HOW_IT_ENDS, mode=mode, SHUTDOWN_GRACE=0)
    child = shop.add(function, 0).result(timeout=30)
    add_and_stop(shop, how, worker, function, lambda: queries(database_url))
    assert (ledger.wait_for("ended by").name, queries(database_url)) == (NAMES[how], [])
    if how != "deploy":
        assert shop.add(function, 0).result(timeout=20) == child


@pytest.mark.parametrize("how", ["timeout", "deploy"])
def test_a_threads_query_ends_with_its_child(shop, database_url, how):
    worker = shop.start(QUERIES.format(url=database_url), mode="concurrent", SHUTDOWN_GRACE=0)
    task = add_and_stop(shop, how, worker, "plain", lambda: queries(database_url))
    wait_until(lambda: not queries(database_url))
    assert [error.type for error in task.info().errors] == ["TaskTimeout"] * (how == "timeout")


@pytest.mark.parametrize("mode", ["pool", "no pool", "concurrent"])
def test_a_stop_cancels_the_query_of_a_thread_that_the_handler_awaits(shop, database_url, mode):
    worker = shop.start(QUERIES.format(url=database_url), mode=mode)
    add_and_stop(shop, "cancel", worker, "on_a_thread", lambda: queries(database_url))
    wait_until(lambda: not queries(database_url))


def test_a_stopped_shell_does_not_go_on_to_its_next_command(shop, project):
    source = """
        STEPS = "(sleep 60; touch published)"

        @app.task(timeout=0.2)
        def publish(): subprocess.run(f"{STEPS} | {STEPS} | {STEPS}; touch published", shell=True)
    """
    tasks = [shop.add("publish") for _ in range(10)]
    shop.run(source, mode="no pool")
    assert {task.info().errors[0].type for task in tasks} == {"TaskTimeout"}
    assert not (project.folder / "published").exists()


@pytest.mark.parametrize("call", ["os.system('sleep 60')", "in_threads()"])
def test_a_handler_that_waits_for_programs_gets_to_clean_up(shop, ledger, call):
    source = f"""
        from concurrent.futures import ThreadPoolExecutor

        def in_threads():
            with ThreadPoolExecutor(2) as threads:
                runs = [threads.submit(subprocess.run, ["sleep", "60"]) for _ in range(6)]
                runs[0].result()

        @app.task(timeout=0.5)
        def convert():
            try:
                {call}
            finally:
                note("cleaned", [os.system("exit 3"), os.system("kill -9 $$")])
    """
    shop.add("convert")
    shop.run(source)
    assert ledger.names("cleaned") == [[os.system("exit 3"), os.system("kill -9 $$")]]


@pytest.mark.parametrize("mode", MODES)
def test_a_handlers_processes_can_be_terminated(shop, mode):
    source = """
        import multiprocessing
        subprocess.run(["true"], check=True)  # as an import might, to ask git for the release

        @app.task
        def forks():
            process = multiprocessing.get_context("fork").Process(target=time.sleep, args=[30])
            process.start()
            process.terminate()
            process.join()
            return process.exitcode

        @app.task
        async def starts():
            program = subprocess.Popen(["sleep", "30"])
            program.terminate()
            return program.wait()
    """
    tasks = [shop.add("forks"), shop.add("starts")]
    shop.run(source, mode=mode)
    assert [task.result(timeout=0) for task in tasks] == [-signal.SIGTERM] * 2


def test_a_process_that_a_greenlet_starts_runs_its_own_work_and_no_other(shop, ledger):
    source = """
        import multiprocessing

        def work():
            time.sleep(0.3)
            sys.exit(subprocess.run(["sh", "-c", "exit 7"]).returncode)

        @app.task
        def bystander():
            time.sleep(0.1)
            note("woke", "")

        @app.task
        def forks():
            process = multiprocessing.get_context("fork").Process(target=work)
            process.start()
            process.join()
            return process.exitcode
    """
    _, task = shop.add("bystander"), shop.add("forks")
    shop.run(source, mode="gevent")
    assert (task.result(timeout=0), len(ledger.entries("woke"))) == (7, 1)


@pytest.mark.parametrize("mode", ["pool", "no pool"])
def test_a_stop_that_also_hits_a_tasks_program_spends_no_retry(shop, mode):
    source = """
        @app.task
        def convert(): subprocess.run("touch started; exec sleep 60", shell=True, check=True)
    """
    worker, task = shop.start(source, mode=mode), shop.add("convert")
    wait_until(lambda: (shop.folder / "started").exists())
    worker.signal(signal.SIGTERM)
    worker.wait_for_output("Stopping")
    worker.signal_all(signal.SIGTERM)
    assert (worker.wait(), task.status(), task.info().errors) == (0, "queued", [])


PROGRAMS = """
    # It ignores TERM, and the shell that started it is all that subprocess would kill.
    COMMAND = "sh -c 'trap : TERM; echo $$ >> pids; while :; do sleep 1; done' && echo done"

    @app.on("child_start")
    def start_a_browser():
        note("browser", subprocess.Popen(["sleep", "300"]).pid)

    @app.task
    def shell(): subprocess.run(COMMAND, shell=True)

    @app.task
    def own_session():
        with subprocess.Popen(COMMAND, shell=True, start_new_session=True) as program:
            program.wait()

    @app.task
    def forked():
        if os.fork() == 0:
            os.system(COMMAND)
        time.sleep(60)

    @app.task
    def on_a_thread():
        threading.Thread(target=shell, daemon=True).start()
        time.sleep(60)

    @app.task
    async def in_an_executor(): await asyncio.get_running_loop().run_in_executor(None, shell)

    @app.task
    def spawned():
        import multiprocessing
        multiprocessing.get_context("spawn").Process(target=os.system, args=[COMMAND]).start()
        time.sleep(60)

    @app.task
    async def awaited(): await (await asyncio.create_subprocess_shell(COMMAND)).wait()

    @app.task
    async def bystander():
        program = await asyncio.create_subprocess_exec("sleep", "300")
        note("bystander", program.pid)
        await program.wait()
"""


@pytest.mark.parametrize(
    ("how", "mode", "function"),
    [
        *((how, "pool", "shell") for how in NAMES),
        *(("cancel", "no pool", function) for function in ("shell", "own_session", "forked")),
        *(("cancel", "no pool", function) for function in ("on_a_thread", "spawned")),
        ("deploy", "no pool", "shell"),
        ("cancel", "pool", "own_session"),
        ("cancel", "pool", "awaited"),
        ("cancel", "gevent", "shell"),
        ("cancel", "concurrent", "in_an_executor"),
        ("cancel", "concurrent", "own_session"),
    ],
)
def test_what_an_attempt_started_ends_with_it(shop, project, ledger, how, mode, function):
    (project.folder / "pids").touch()
    worker = shop.start(PROGRAMS, mode=mode, SHUTDOWN_GRACE=0)
    add_and_stop(shop, how, worker, function, lambda: shop.lines("pids"))
    wait_until(lambda: not is_alive(int(shop.lines("pids")[0])))
    if mode == "no pool":
        assert is_alive(ledger.wait_for("browser").name)


@pytest.mark.parametrize("mode", ["no pool", "concurrent"])
def test_a_stopped_task_leaves_a_shared_process_pool_to_the_others(shop, ledger, mode):
    source = """
        from concurrent.futures import ProcessPoolExecutor
        from multiprocessing import get_context

        @app.on("child_start")
        def start():
            global pool
            pool = ProcessPoolExecutor(2, get_context("fork"))

        @app.task
        async def first():
            note("start", pool.submit(os.getpid).result())
            await asyncio.sleep(60)

        @app.task
        async def second():
            await asyncio.to_thread(Ledger().wait_at_gate, "second")
            return pool.submit(abs, -1).result()
    """
    worker, first, second = shop.start(source, mode=mode), shop.add("first"), shop.add("second")
    ledger.wait_for("start")
    first.cancel()
    wait_until(lambda: first.status() == "cancelled")
    ledger.open_gate("second")
    assert second.result(timeout=20) == 1
    assert "ERROR" not in worker.output


@pytest.mark.parametrize("function", ["gathers", "runs_a_loop", "after_a_lingerer"])
def test_a_timeout_stops_the_handler_whichever_coroutine_is_running(shop, function):
    source = """
        async def spin():
            while True:
                time.sleep(0.05)
                await asyncio.sleep(0)

        @app.task
        async def gathers():
            await asyncio.gather(spin(), asyncio.sleep(1), return_exceptions=True)

        @app.task
        def runs_a_loop(): asyncio.run(gathers())

        @app.task
        async def leave(): app.extensions["left"] = asyncio.create_task(spin())

        @app.task
        async def after_a_lingerer(): await asyncio.sleep(1)

        @app.task
        def lingers(): return not app.extensions["left"].done()
    """
    if function == "after_a_lingerer":
        shop.add("leave")
    task, lingers = shop.add(function, timeout=0.3), shop.add("lingers")
    shop.run(source)
    assert [error.type for error in task.info().errors] == ["TaskTimeout"]
    assert function != "after_a_lingerer" or lingers.result(timeout=0)


def test_a_stopped_coroutine_takes_only_its_own_programs(shop, project, ledger):
    (project.folder / "pids").touch()
    worker, bystander = shop.start(PROGRAMS, mode="concurrent"), shop.add("bystander")
    other = ledger.wait_for("bystander").name
    add_and_stop(shop, "cancel", worker, "awaited", lambda: shop.lines("pids"))
    wait_until(lambda: not is_alive(int(shop.lines("pids")[0])))
    assert (is_alive(other), bystander.status()) == (True, "running")


@pytest.mark.parametrize("start_method", ["fork", "fresh"])
def test_a_program_that_wants_the_terminal_does_not_freeze_its_child(
    shop, project, store_url, start_method
):
    commands = ["stty -echo", "read line", "read line < /dev/tty", "stty -echo <&2"]
    tasks = [shop.add("run", command) for command in commands]
    source = "@app.task\ndef run(command): subprocess.run(command, shell=True)"
    settings = {"REDIS_URL": store_url, "START_METHOD": start_method, "POOLSIZE_PER_WORKER": 1}
    variables = {SETTINGS_VARIABLE: repr(settings), FOLDER_VARIABLE: str(project.folder)}
    keyboard, terminal = os.openpty()
    with subprocess.Popen(
        [sys.executable, shop.write(source, burst=True)],
        env={**os.environ, **variables, "PYTHONPATH": str(ROOT)},
        stdin=terminal,
        stderr=terminal,
        start_new_session=True,
        preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
    ) as worker:
        try:
            assert [task.result(timeout=30) for task in tasks] == [None] * 4
        finally:
            worker.kill()
            os.close(keyboard)
            os.close(terminal)


HOLD = """
    @app.task
    def hold(name):
        note("start", name)
        Ledger().wait_at_gate(name)
"""


@pytest.mark.parametrize("mode", ["pool", "fresh", "no pool"])
def test_a_hangup_is_a_graceful_stop(shop, ledger, mode):
    worker, task = shop.start(HOLD, mode=mode), shop.add("hold", "one")
    ledger.wait_for("start")
    worker.signal_all(signal.SIGHUP)
    worker.wait_for_output("Stopping")
    ledger.open_gate("one")
    assert (worker.wait(), task.status(), task.info().attempts) == (0, "succeeded", 1)


def test_under_nohup_a_hangup_does_nothing(shop, ledger):
    worker = shop.start("import signal; signal.signal(signal.SIGHUP, signal.SIG_IGN)", HOLD)
    tasks = [shop.add("hold", "one"), shop.add("hold", "one")]
    child = ledger.wait_for("start").pid
    worker.signal_all(signal.SIGHUP)
    ledger.open_gate("one")
    tasks[1].result(timeout=20)
    assert {entry.pid for entry in ledger.entries("start")} == {child}
