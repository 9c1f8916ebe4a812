"""The demo gives the totals of a plain loop over the same files, and leaves nothing running."""

import ast
import re
import shutil
import signal
import subprocess
import sys
import sysconfig
import warnings
from collections import Counter
from pathlib import Path

import psutil
import pytest
import redis

from tests.support.waiting import wait_until

ROOT = Path(__file__).resolve().parents[2]
STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib"))
MAIN = [sys.executable, ROOT / "examples/demo/main.py"]


def test_totals_match_a_plain_loop(start_demo, folder):
    output = finish(start_demo(folder))

    assert "Started redis-server" in output
    assert totals_in(output) == plain_loop(folder)
    assert "broken.py: SyntaxError: " in output
    assert "conqueue:parse:failed 2\n" in output
    assert "\x1b" not in output


@pytest.mark.timeout(300)
def test_tools_demo_parses_the_standard_library_by_default(start_demo):
    output = finish(start_demo(command=[ROOT / "tools/demo"]))

    # The demo's own environment may have been made with another Python.
    python = ROOT / ".venv-demo/bin/python"
    where = "import sysconfig; print(sysconfig.get_path('stdlib'), end='')"
    library = Path(subprocess.check_output([python, "-c", where], text=True))
    files = [path for path in library.rglob("*.py") if "site-packages" not in path.parts]
    totals = totals_in(output)
    assert totals["files"] + totals["failed"] == len(files)
    assert totals["files"] > 0.9 * len(files)


def test_totals_match_when_a_child_is_killed_mid_run(start_demo, large_folder):
    demo = start_demo(large_folder)
    store = redis.Redis.from_url(demo.wait_for_output(r"at (redis://\S+)")[1])
    added = int(demo.wait_for_output(r"Added (\d+) tasks")[1])
    supervisor = supervisor_of(demo)
    wait_until(lambda: store.llen("conqueue:parse") < added - 10, timeout=60)

    max(supervisor.children(), key=lambda child: child.cpu_times().user).kill()

    assert store.llen("conqueue:parse") > 0
    assert totals_in(finish(demo)) == plain_loop(large_folder)


def test_totals_match_on_a_file_when_no_server_is_on_path(start_demo, folder, tmp_path):
    output = finish(start_demo(folder, PATH=str(tmp_path / "empty")))

    assert "tasks are kept in the SQLite file" in output
    assert totals_in(output) == plain_loop(folder)
    assert "conqueue:parse:failed 2\n" in output


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGKILL])
def test_an_interrupted_demo_leaves_nothing_running(start_demo, large_folder, stop):
    demo = start_demo(large_folder)
    supervisor = supervisor_of(demo)
    wait_until(lambda: supervisor.children(), timeout=60)

    demo.signal(stop)

    status = -stop if stop == signal.SIGKILL else 128 + stop
    assert "Traceback" not in finish(demo, status)


@pytest.mark.parametrize(("name", "reason"), [("gone", "is not a folder"), (".", "no .py files")])
def test_a_folder_with_nothing_to_parse_is_refused(start_demo, tmp_path, name, reason):
    assert reason in finish(start_demo(tmp_path / name), status=2)


@pytest.fixture
def folder(tmp_path):
    """Real code, and files as people save them."""
    folder = tmp_path / "my code"
    shutil.copytree(STANDARD_LIBRARY / "json", folder / "json")
    (folder / "not_a_file.py").mkdir()
    for name, source in {
        "broken.py": b"def f(:\n",
        "\x1b[31m[red].py": b"\xff\x00",
        "empty.py": b"",
        "WINDOWS.PY": b"\xef\xbb\xbfclass A:\r\n    async def f(self): pass\r\n",
        "caf\u00e9 100%41.py": b"# coding: latin-1\ndef f(): return '\xe9'",
    }.items():
        (folder / name).write_bytes(source)
    return folder


@pytest.fixture
def large_folder(tmp_path):
    folder = tmp_path / "large"
    folder.mkdir()
    for path in STANDARD_LIBRARY.glob("*.py"):
        shutil.copy(path, folder)
    return folder


@pytest.fixture
def start_demo(start_program, tmp_path):
    def start(*arguments, command=MAIN, **environment):
        return start_program(*command, *arguments, folder=tmp_path, **environment)

    return start


def finish(demo, status=0):
    assert demo.wait(timeout=280) == status, demo.output
    wait_until(lambda: not demo.family())
    return demo.output


def supervisor_of(demo):
    return psutil.Process(int(demo.wait_for_output(r"worker, process (\d+)")[1]))


def totals_in(output):
    rows = re.findall(r"^  (\w+) +([\d,]+)$", output, re.MULTILINE)
    return Counter({name: int(number.replace(",", "")) for name, number in rows})


def plain_loop(folder):
    totals = Counter()
    for path in folder.rglob("*"):
        if path.suffix.lower() != ".py" or path.is_dir():
            continue
        try:
            with warnings.catch_warnings(action="ignore"):
                tree = ast.parse(path.read_bytes())
        except (SyntaxError, ValueError):
            totals["failed"] += 1
            continue
        totals["files"] += 1
        with path.open(encoding="latin-1") as lines:
            totals["lines"] += sum(1 for _ in lines)
        for node in ast.walk(tree):
            totals["classes"] += isinstance(node, ast.ClassDef)
            totals["functions"] += isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)
    return totals
