import subprocess
import sys
from pathlib import Path

import pytest
from file_store import FileStore

from conqueue.testing import StoreContract

HERE = Path(__file__).parent


class TestFileStore(StoreContract):
    is_slow = True  # it rewrites the whole file at each commit

    @pytest.fixture
    def store_settings(self, tmp_path, monkeypatch):
        monkeypatch.setenv("FILE_STORE_FOLDER", str(tmp_path))
        return {"STORE": FileStore}


def test_a_worker_process_runs_a_task(tmp_path, monkeypatch):
    monkeypatch.setenv("FILE_STORE_FOLDER", str(tmp_path))
    command = [sys.executable, "-m", "conqueue", "worker", "--app", "file_app"]
    script = "from file_app import add; print(add.enqueue(1, 2).result(timeout=30))"
    worker = subprocess.Popen(command, cwd=HERE)
    try:
        output = subprocess.check_output([sys.executable, "-c", script], cwd=HERE, timeout=60)
        worker.terminate()
        assert worker.wait(timeout=30) == 0
    finally:
        worker.kill()
        worker.wait()
    assert output.strip() == b"3"
