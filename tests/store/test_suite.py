"""StoreContract, as someone with a store of their own meets it."""

import os
import subprocess
import sys

from tests.support.project import ROOT

WRONG = """
import pytest
from conqueue.testing import StoreContract
from tests.store.narrow import PATH_VARIABLE, NarrowStore

class Deaf(NarrowStore):
    def set_paused(self, queue, paused): ...

class TestDeaf(StoreContract):
    @pytest.fixture
    def store_settings(self, tmp_path, monkeypatch):
        monkeypatch.setenv(PATH_VARIABLE, str(tmp_path / "tasks.db"))
        return {"STORE": Deaf}

class TestForgetful(StoreContract): ...
"""


def python(folder, *arguments):
    variables = {**os.environ, "PYTHONPATH": str(ROOT)}
    command = [sys.executable, *arguments]
    return subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True).stdout


def test_only_the_suite_imports_pytest(tmp_path):
    source = "import sys, conqueue.testing; print('pytest' in sys.modules)"
    assert python(tmp_path, "-c", source) == "False\n"


def test_a_failure_shows_its_values_and_a_skip_its_reason(tmp_path):
    (tmp_path / "test_wrong.py").write_text(WRONG)
    chosen = "a_paused_queue or (TestDeaf and any_text_is_a_key)"
    output = python(tmp_path, "-m", "pytest", "-rs", "-k", chosen)
    assert "At index 0 diff: Claimed(" in output
    assert "The store lacks the part 'keys'." in output
    assert "Give TestForgetful a fixture named store_settings" in output
