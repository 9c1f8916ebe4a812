"""What worker.py and producer.py share."""

import os
import shutil
import sys
from pathlib import Path

from conqueue import BaseConfig


def choose_store() -> str | None:
    """None leaves it to the environment, or else to Redis on localhost."""
    named = os.environ.get("CONQUEUE_STORE") or os.environ.get("CONQUEUE_REDIS_URL")
    if named or shutil.which("redis-server") or shutil.which("valkey-server"):
        return None
    path = Path(__file__).resolve().with_name("tasks.db")
    print(f"No Redis is on PATH, so tasks are kept in the SQLite file {path}", file=sys.stderr)
    return f"sqlite:///{path}"


class Configuration(BaseConfig):
    STORE = choose_store()
    POOLSIZE_PER_WORKER = 2
