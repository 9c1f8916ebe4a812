"""`conqueue dev`."""

import signal
import urllib.request

import psutil
import pytest

from conqueue import Conqueue
from tests.support.process import is_alive

APP = """
from conqueue import Conqueue
app = Conqueue()
app.worker().register_task("jobs", lambda data: {answer!r})
"""


@pytest.fixture
def start_dev(project):
    started = []

    def start(**variables):
        arguments = ["dev", "--app", "myapp", "--port", "0", "--processes", "1"]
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
    url = dev.wait_for_output(r"CONQUEUE_REDIS_URL=(\S+)\n")[1]
    app = Conqueue()
    app.reconfigure(REDIS_URL=url)
    client = app.client()
    dev.wait_for_output(r"(?s)SyntaxError.*The worker has stopped")

    source.write_text(APP.format(answer="one"))
    assert client.add_task("jobs").result(timeout=20) == "one"
    source.write_text(APP.format(answer="two"))
    dev.wait_for_output(r"(?s)Worker started.*Worker started")
    assert client.add_task("jobs").result(timeout=20) == "two"

    address, token = dev.wait_for_output(r"(http://\S+)/login\?token=(\S+)").groups()
    headers = {"Authorization": f"Bearer {token}"}
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(urllib.request.Request(f"{address}/api/queues", headers=headers)) as answer:
        assert b"jobs" in answer.read()

    second = start_dev()
    assert second.wait() == 1
    assert "running in this folder already" in second.output

    kept = client.add_task("unserved", "kept")
    stop_and_check(dev, signal.SIGINT)
    again = start_dev()
    again.wait_for_output(f"CONQUEUE_REDIS_URL={url}\n")
    assert kept.info().data == "kept"
    stop_and_check(again, signal.SIGTERM)


def test_it_says_how_to_get_a_redis(project, start_dev):
    dev = start_dev(PATH=str(project.folder))

    assert dev.wait() == 1
    assert "apt install redis-server" in dev.output


def stop_and_check(dev, number):
    family = [process.pid for process in psutil.Process(dev.pid).children(recursive=True)]
    assert family
    dev.signal_group(number)
    assert dev.wait() == 0
    assert not list(filter(is_alive, family))
    assert "Traceback" not in dev.output.rpartition("Reloading")[2]
