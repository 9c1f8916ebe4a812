"""What durable handlers write down. Like the ledger, it outlives any process or Redis."""

import json
import os
import time
from collections import defaultdict
from contextlib import contextmanager
from functools import cache

from conqueue import current_task
from tests.chaos.evidence import Act, Note, NotedRun
from tests.chaos.marks import WORKER_VARIABLE


@contextmanager
def noting(task, suffix="notes"):
    """Gives `note(act, name, value)`, for one run of the task of that name."""
    run = os.urandom(6).hex()

    def note(act, name="", value=None):
        line = json.dumps([task, run, act, name, value, time.monotonic()])
        os.write(_file(os.getpid(), suffix), f"{line}\n".encode())

    note(Act.ENTERED, value=current_task().id)
    try:
        yield note
        note(Act.RETURNED)
    finally:
        note(Act.LEFT)


def read_noted_runs(folder, suffix="notes", *, ids_name_shards=True):
    """Each task's runs, in order of their starts."""
    runs = defaultdict(list)
    for path in folder.glob(f"*.{suffix}"):
        worker, pid = path.stem.split(".")
        by_token = {}
        for line in path.read_text().split("\n")[:-1]:  # a kill can cut the last line short
            task, token, act, name, value, at = json.loads(line)
            if act == Act.ENTERED:
                shard = int(value[:2], 16) if ids_name_shards else None
                by_token[token] = NotedRun(worker, int(pid), shard, at, id=value)
                runs[task].append(by_token[token])
            elif act == Act.LEFT:
                by_token[token].end = at
            else:
                by_token[token].notes.append(Note(Act(act), name, value, at))
    return {task: sorted(own, key=lambda run: run.start) for task, own in runs.items()}


@cache
def _file(pid, suffix):
    name = f"{os.environ[WORKER_VARIABLE]}.{pid}.{suffix}"
    return os.open(name, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
