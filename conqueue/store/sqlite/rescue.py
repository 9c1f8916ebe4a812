"""Delivers the last outcomes of a child whose handler has closed its descriptors.

SQLite would lend those to any new connection in that process, so a new process does it.
"""

import os
import pickle
import subprocess
import sys
from collections.abc import Sequence

from conqueue.lib.config import BaseConfig, with_keywords
from conqueue.lib.exceptions import StoreError
from conqueue.lib.outcomes import Report
from conqueue.lib.settings import Settings, read_settings
from conqueue.store.transactional import outcomes


def deliver(path: str, settings: Settings, reports: Sequence[Report]) -> None:
    keywords = {
        "STORE": f"sqlite:///{path}",
        "PREFIX": settings.prefix,
        "CRASH_RETRIES": settings.crash_retries,
    }
    done = subprocess.run(
        [sys.executable, "-c", f"from {__name__} import main; main()"],
        input=pickle.dumps((keywords, reports)),
        env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)},
        capture_output=True,
        check=False,
    )
    if done.returncode:
        last_line = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise StoreError(f"A child could not deliver its last outcomes: {last_line}")


def main() -> None:
    from conqueue.store.sqlite.store import SqliteStore

    keywords, reports = pickle.load(sys.stdin.buffer)
    SqliteStore(read_settings(with_keywords(BaseConfig, keywords))).change_by(
        outcomes.settle, reports
    )
