"""The suite passes in a script's background job, and under nohup."""

import signal
import subprocess
import sys

import pytest

from tests.support.project import ROOT

NAMES = ["INT", "QUIT", "HUP"]


@pytest.mark.parametrize("name", NAMES)
def test_a_process_that_a_test_starts_obeys_the_signal(name):
    command = ["sh", "-c", f"ulimit -c 0; kill -{name} $$"]
    assert subprocess.run(command).returncode == -signal.Signals[f"SIG{name}"]


def test_that_holds_when_the_suite_starts_with_them_ignored():
    ignoring = ["sh", "-c", f'trap "" {" ".join(NAMES)}; exec "$@"', "sh"]
    chosen = [
        f"{__file__}::test_a_process_that_a_test_starts_obeys_the_signal",
        "tests/cli/test_looking.py::test_watch_follows_changes_until_ctrl_c",
    ]
    command = [*ignoring, sys.executable, "-m", "pytest", "-p", "no:cacheprovider", *chosen]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
