"""`conqueue dev`."""

import signal
from contextlib import suppress

import httpx
import psutil
import pytest

from conqueue import Conqueue
from tests.support.process import is_alive
from tests.support.waiting import wait_until

APP = """
from conqueue import Conqueue
app = Conqueue()
app.worker().register_task("jobs", lambda data: {answer!r})
"""
HOLDING_APP = """
import subprocess
from conqueue import Conqueue
app = Conqueue(LEASE_SECONDS=3600)
def hold(data):
    program = subprocess.Popen(["sleep", "600"])
    print("Holding")
    program.wait()
app.worker().register_task("jobs", hold)
"""


@pytest.fixture
def start_dev(project):
    started = []

    def start(*more, **variables):
        arguments = ["dev", "--app", "myapp", "--port", "0", "--processes", "1", *more]
        started.append(project.start_python("-m", "conqueue", *arguments, environment=variables))
        return started[-1]

    yield start
    # Its processes have sessions of their own, which `project` would not find.
    for dev in started:
        if dev.is_running():
            dev.stop()


def test_it_reloads_keeps_its_data_and_leaves_nothing_running(project, start_dev):
    source = project.folder / "myapp.py"
    source.write_text("def broken(:")
    dev = start_dev()
    url = dev.wait_for_output(r"CONQUEUE_STORE=(\S+)\n")[1]
    app = Conqueue()
    app.reconfigure(STORE=url)
    client = app.client()
    dev.wait_for_output(r"(?s)SyntaxError.*The worker has stopped")

    source.write_text(APP.format(answer="one"))
    assert client.add_task("jobs").result(timeout=20) == "one"
    source.write_text(APP.format(answer="two"))
    dev.wait_for_output(r"(?s)Worker started.*Worker started")
    assert client.add_task("jobs").result(timeout=20) == "two"

    assert "jobs" in queues_shown(dev)

    second = start_dev()
    assert second.wait() == 1
    assert "running in this folder already" in second.output

    kept = client.add_task("unserved", "kept")
    stop_and_check(dev, signal.SIGINT)
    again = start_dev()
    again.wait_for_output(f"CONQUEUE_STORE={url}\n")
    assert kept.info().data == "kept"
    stop_and_check(again, signal.SIGTERM)

    without_redis = start_dev(PATH="")
    without_redis.wait_for_output(r"does not use \.conqueue/appendonlydir/")


def test_with_no_redis_it_uses_a_file_and_later_says_what_is_left_there(project, start_dev):
    (project.folder / "myapp.py").write_text(APP.format(answer="one"))
    dev = start_dev(PATH="")
    url = dev.wait_for_output(r"(?s)tasks.db, since neither .*export CONQUEUE_STORE=(\S+)\n")[1]
    assert url == f"sqlite:///{project.folder}/.conqueue/tasks.db"
    client = Conqueue(STORE=url).client()
    first = client.add_task("jobs")
    # Steady writes neither keep the worker from starting, nor reload it.
    wait_until(lambda: client.add_task("unserved") and first.status() == "succeeded", timeout=20)
    assert "unserved" in queues_shown(dev)
    assert "Reloading" not in dev.output
    stop_and_check(dev, signal.SIGINT)

    left = len(client.queue("unserved"))
    start_dev().wait_for_output(rf"(?s)Redis  .*does not use \S+tasks.db, which holds {left} task")


def test_an_app_keeps_its_own_file_until_an_edit_names_another_store(
    project, start_dev, redis_server
):
    source = project.folder / "myapp.py"
    source.write_text(app_with("STORE='sqlite:///own.db'"))
    dev = start_dev()
    dev.wait_for_output("own.db, which the app names\nProducers  need no change")
    own = Conqueue(STORE=f"sqlite:///{project.folder}/own.db").client()
    own.add_task("unserved")
    assert own.add_task("jobs").result(timeout=20) == "done"
    assert "unserved" in queues_shown(dev)
    stop_and_check(dev, signal.SIGTERM)
    source.write_text("def broken(:")
    dev = start_dev()
    dev.wait_for_output("The worker has stopped")
    assert "unserved" in queues_shown(dev)
    assert not (project.folder / ".conqueue/redis.log").exists()

    cluster = redis_server.url.replace("redis:", "redis+cluster:")
    source.write_text(app_with(f"STORE={cluster!r}, SHARDS=4, WAIT_FOR_REPLICAS=1"))
    dev.wait_for_output("own.db, which holds 1 task")
    assert_a_producer_reaches(dev, project)


def test_an_app_with_a_setting_for_redis_moves_to_the_file(project, start_dev):
    (project.folder / "myapp.py").write_text(app_with("ALLOW_EVICTION=True, START_METHOD='fresh'"))

    assert_a_producer_reaches(start_dev(PATH=""), project)


def test_the_dashboard_has_the_apps_token_and_prefix_even_after_a_mistake(project, start_dev):
    source = project.folder / "myapp.py"
    source.write_text(app_with(""))
    dev = start_dev(CONQUEUE_WEB_TOKEN="exported")
    assert ask_for_queues(dev, "exported").status_code == 200

    source.write_text(app_with("PREFIX='shop', SHARDS=1, WEB_TOKEN='in&code'"))
    url = dev.wait_for_output(r"CONQUEUE_STORE=(\S+)\n")[1]
    Conqueue(STORE=url, PREFIX="shop", SHARDS=1).client().add_task("unserved")
    dev.wait_for_output("(?s)Producers.*Producers")
    assert "unserved" in ask_for_queues(dev, "in&code").text
    assert ask_for_queues(dev, "exported").status_code == 401
    address, login = dev.wait_for_output(r"(http://\S+)(/login\S+)").groups()
    with httpx.Client(base_url=address, trust_env=False, follow_redirects=True) as browser:
        assert browser.get(f"{login}x").status_code == 401
        assert "unserved" in browser.get(login).text

    source.write_text("def broken(:")
    dev.wait_for_output(r"(?s)SyntaxError.*The worker has stopped")
    assert "unserved" in ask_for_queues(dev, "in&code").text
    stop_and_check(dev, signal.SIGTERM)
    assert "exported" not in dev.output and "in&code" not in dev.output

    source.write_text("raise SystemExit('Set SECRET_KEY')")
    assert '"queued":1' in queues_shown(start_dev())


def test_a_kill_leaves_nothing_running_and_the_next_run_takes_over(project, start_dev):
    (project.folder / "myapp.py").write_text(HOLDING_APP)
    dev = start_dev()
    url = dev.wait_for_output(r"CONQUEUE_STORE=(\S+)\n")[1]
    task = Conqueue(STORE=url).client().add_task("jobs")
    dev.wait_for_output("Holding")
    family = psutil.Process(dev.pid).children(recursive=True)
    assert {"redis-server", "sleep"} <= {process.name() for process in family}

    dev.signal_group(signal.SIGKILL)
    again = start_dev()
    try:
        wait_until(lambda: not any(is_alive(process.pid) for process in family), timeout=30)
    finally:
        for process in family:
            with suppress(psutil.NoSuchProcess):
                process.kill()

    # The lease lasts an hour, so the task was handed back while Redis still ran.
    again.wait_for_output("Holding")
    assert task.status() == "running"


def test_a_redis_port_needs_a_redis(start_dev):
    dev = start_dev("--redis-port=1", PATH="")

    assert dev.wait() == 1
    assert "apt install redis-server" in dev.output


def app_with(settings):
    return APP.format(answer="done").replace("Conqueue()", f"Conqueue({settings})")


def assert_a_producer_reaches(dev, project):
    line = dev.wait_for_output(r"Producers  (app.reconfigure.*)\n")[1]
    adds = "add = app.client().add_task; add('seen'); print(add('jobs').result(timeout=20))"
    producer = project.start_python("-c", f"from myapp import app; {line}; {adds}")
    assert (producer.wait(timeout=30), producer.output) == (0, "done\n")
    assert "seen" in queues_shown(dev)


def queues_shown(dev):
    return ask_for_queues(dev, dev.wait_for_output(r"/login\?token=(\S+)")[1]).text


def ask_for_queues(dev, token):
    address = dev.wait_for_output(r"(http://\S+)/login")[1]
    headers = {"Authorization": f"Bearer {token}"}
    return httpx.get(f"{address}/api/queues", headers=headers, trust_env=False, timeout=20)


def stop_and_check(dev, number):
    family = [process.pid for process in psutil.Process(dev.pid).children(recursive=True)]
    assert family
    dev.signal_group(number)
    assert dev.wait() == 0
    assert not list(filter(is_alive, family))
    assert "Traceback" not in dev.output.rpartition("Reloading")[2]
