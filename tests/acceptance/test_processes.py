"""How children start, and what handlers may do in them."""

import re
import textwrap

import pytest

from tests.acceptance.actions import leave_a_busy_pool
from tests.support.project import ROOT
from tests.support.steps import fast, step


@pytest.mark.parametrize("default", ["fork", "spawn", "forkserver"])
@pytest.mark.parametrize("start_method", ["fork", "fresh"])
def test_the_readme_scripts_give_the_same_results(project, store_url, start_method, default):
    scripts = readme_scripts()
    scripts["settings.py"] += (
        f"    STORE = {store_url!r}\n"
        f"    START_METHOD = {start_method!r}\n"
        "import multiprocessing\n"
        f"multiprocessing.set_start_method({default!r}, force=True)\n"
    )
    for name, source in scripts.items():
        (project.folder / name).write_text(source)
    worker, producer = project.start_python("worker.py"), project.start_python("producer.py")
    assert (producer.wait(), producer.output) == (0, "6 words\n")
    assert worker.stop() == 0
    assert "Traceback" not in worker.output


def test_an_unguarded_add_in_a_fresh_child_names_the_guard(project, client):
    before = "Conqueue(Configuration).client().add_task('other', None)"
    worker = project.start_worker(before=before, START_METHOD="fresh")
    assert worker.wait() != 0
    assert "__main__" in worker.output
    assert len(client.queue("other")) == 1


def test_the_guard_that_the_error_names_fixes_it(project, ledger):
    before = """
        if __name__ == "__main__":
            Conqueue(Configuration).client().add_task("jobs", "guarded")
    """
    project.drain(before=before, START_METHOD="fresh")
    assert ledger.names("end") == ["guarded"]


def test_fresh_children_work_with_the_whole_script_under_the_guard(project, client):
    task = client.add_task("jobs", -3)
    script = """
        if __name__ == "__main__":
            worker = Conqueue(Configuration).worker()
            worker.register_task("jobs", abs)
            worker.listen_tasks(burst=True)
    """
    assert project.start_script(script, START_METHOD="fresh").wait() == 0
    assert task.result(timeout=0) == 3


def test_without_multiprocessing_handlers_run_in_the_calling_process(project, client, ledger):
    worker = project.start_worker(USE_MULTI_PROCESSING=False)
    assert client.add_task("jobs", "here").result(timeout=20) == "here"
    assert [entry.pid for entry in ledger.entries("start")] == [worker.pid]
    assert not worker.children()


@pytest.mark.parametrize("start_method", ["fork", "fresh"])
def test_a_handler_may_leave_a_busy_multiprocessing_pool(project, client, start_method):
    tasks = client.add_tasks("jobs", [step(leave_a_busy_pool, name) for name in fast(4)])
    before = "import multiprocessing; multiprocessing.set_start_method('fork', force=True)"
    worker = project.drain(before=before, START_METHOD=start_method, timeout=30)
    assert [task.result(timeout=0) for task in tasks] == [[1, 2, 3]] * 4
    assert not worker.family()


def test_a_client_made_before_the_fork_works_in_every_child(project, client):
    project.start_worker(["echoes"])
    script = """
        client = Conqueue(Configuration).client()
        client.add_task("echoes", "connects before the fork").result(timeout=20)

        def relay(name):
            task = client.add_task("echoes", name)
            return [task.result(timeout=20), client.get_task(task.id).result(), task.id]

        worker = Conqueue(Configuration).worker()
        worker.register_task("relays", relay, retries=0)
        worker.listen_tasks()
    """
    project.start_script(script, POOLSIZE_PER_WORKER=4, START_METHOD="fork")
    replies = [task.result(timeout=30) for task in client.add_tasks("relays", fast(400))]
    assert [reply[:2] for reply in replies] == [[name, name] for name in fast(400)]
    assert len({reply[2] for reply in replies}) == 400


FAIL_AFTER_FORK = """
import os
os.register_at_fork(after_in_child=lambda: (Ledger().note("child", ""), os._exit(37)))
"""

FAIL_WHEN_RUN_AGAIN = """
import os
if "ALREADY_RAN" in os.environ:
    Ledger().note("child", "")
    raise RuntimeError("the database is gone")
os.environ["ALREADY_RAN"] = "yes"
"""


@pytest.mark.parametrize(
    ("start_method", "before", "cause"),
    [("fork", FAIL_AFTER_FORK, "status 37"), ("fresh", FAIL_WHEN_RUN_AGAIN, "database is gone")],
    ids=["fork", "fresh"],
)
def test_a_worker_whose_children_cannot_start_exits_with_the_cause(
    project, client, ledger, start_method, before, cause
):
    task = client.add_task("jobs", "untouched")
    worker = project.start_worker(before=before, START_METHOD=start_method)
    assert worker.wait() != 0
    assert "WorkerError" in worker.output
    assert cause in worker.output
    assert 1 <= len(ledger.entries("child")) <= 20
    assert (task.status(), task.info().attempts) == ("queued", 0)


def readme_scripts():
    """The README's code blocks that open with a comment naming their file."""
    readme = (ROOT / "README.rst").read_text(encoding="utf-8")
    blocks = re.findall(r"(?m)^    # (\w+\.py)\n((?:    .*\n|\n)+)", readme)
    return {name: textwrap.dedent(source) for name, source in blocks}
