"""The ledger: one write to a file for each start and end, so it outlives any process or Redis."""

import os
import struct
import time
from collections import defaultdict

from conqueue import current_task
from tests.chaos.evidence import Run

WORKER_VARIABLE = "CHAOS_WORKER"
MARK = struct.Struct("=IBBd")  # number, whether it is an end, shard, time
_files = {}


def note(number, *, ended):
    """Write to the working directory, which is the run's folder."""
    if (pid := os.getpid()) not in _files:
        name = f"{os.environ[WORKER_VARIABLE]}.{pid}.marks"
        _files[pid] = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    shard = int(current_task().id[:2], 16)
    os.write(_files[pid], MARK.pack(number, ended, shard, time.monotonic()))


def read_runs(folder):
    """Each task's runs, in order of their starts."""
    runs = defaultdict(list)
    for path in folder.glob("*.marks"):
        worker, pid = path.stem.split(".")
        unfinished = defaultdict(list)
        for number, ended, shard, at in MARK.iter_unpack(path.read_bytes()):
            if ended:
                unfinished[number].pop().end = at
            else:
                runs[number].append(run := Run(worker, int(pid), shard, at))
                unfinished[number].append(run)
    return {number: sorted(own, key=lambda run: run.start) for number, own in runs.items()}
