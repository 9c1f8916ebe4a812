"""On a PATH with no Redis, the README's quick start and the examples run on a SQLite file."""

import shutil
import sys

import httpx
import pytest

from conqueue import Conqueue
from tests.acceptance.test_processes import readme_scripts
from tests.project.conftest import READER
from tests.support.project import ROOT
from tests.support.waiting import wait_until

# The quick start's handler is too quick to be caught in the middle.
HOLD = """def count_words(data):
    import os, time
    while os.path.exists("hold"):
        print("Holding", flush=True)
        time.sleep(0.1)
"""


@pytest.fixture
def python(start_program, tmp_path):
    """Starts Python with no store in its environment. It cannot reach Redis's usual port."""
    bare = {"PATH": "", "CONQUEUE_STORE": "", "CONQUEUE_REDIS_URL": "", "PYTHONUNBUFFERED": "1"}
    return lambda *arguments: start_program(
        sys.executable, *arguments, folder=tmp_path, PYTHONPATH=str(READER), **bare
    )


def test_the_quick_start_survives_a_killed_worker_and_shows_in_the_dashboard(python, tmp_path):
    scripts = readme_scripts()
    scripts["settings.py"] += "    LEASE_SECONDS = 1\n"  # so as not to wait for 10 s
    scripts["worker.py"] = scripts["worker.py"].replace("def count_words(data):\n", HOLD)
    for name, source in (scripts | {"hold": ""}).items():
        (tmp_path / name).write_text(source)
    worker, producer = python("worker.py"), python("producer.py")
    web = python("-m", "conqueue", "web", "--app", "settings", "--port", "0")
    worker.wait_for_output("Holding")
    client = Conqueue(STORE=f"sqlite:///{tmp_path}/tasks.db").client()
    others = client.add_tasks("words", [{"text": "word " * count} for count in range(20)])
    wait_until(lambda: client.queue("words").stats().running >= 2)

    worker.kill_all()

    (tmp_path / "hold").unlink()
    python("worker.py")
    assert (producer.wait(), producer.output) == (0, "6 words\n")
    assert [task.result(timeout=20) for task in others] == list(range(20))
    address, login = web.wait_for_output(r"Log in at (\S+)(/login\S+)").groups()
    with httpx.Client(base_url=address, trust_env=False, follow_redirects=True) as browser:
        assert "words" in browser.get(login).text
        assert "succeeded" in browser.get("/task", params={"id": others[0].id}).text


def test_the_minimal_example_and_the_feeds_run_on_a_file_and_say_so(python, tmp_path):
    shutil.copytree(
        ROOT / "examples", tmp_path / "examples", ignore=shutil.ignore_patterns("*.db*")
    )
    python("examples/worker.py")
    runs = {
        "6 words": python("examples/producer.py"),
        "Pruning in winter": python("examples/feeds/digest.py"),
    }

    for expected, run in runs.items():
        assert run.wait(timeout=60) == 0, run.output
        assert expected in run.output
        assert "No Redis is on PATH, so tasks are kept in the SQLite file" in run.output
