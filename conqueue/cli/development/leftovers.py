"""What earlier runs have left: tasks in a store that this run does not use, and live workers."""

import json
import os
import shlex
from collections.abc import Iterator
from contextlib import suppress

from conqueue import Conqueue, ConqueueError
from conqueue.cli.development.folder import FOLDER
from conqueue.cli.development.private_redis import REDIS_DATA
from conqueue.cli.development.stores import PRIVATE_FILE, SQLITE, file_of
from conqueue.lib.text import counted

_USED_FILES = FOLDER / "files.json"


def warnings(url: str, prefix: str) -> Iterator[str]:
    chosen = file_of(url)
    for path in _known_files(chosen):
        try:
            yield from _workers_on(path, prefix) if path == chosen else _tasks_in(path, prefix)
        except ConqueueError as error:
            if path != chosen:  # or else the worker says it
                yield f"This run does not use {path}, which may hold tasks. {error}"
    if chosen and any(log.stat().st_size for log in REDIS_DATA.glob("*.aof")):
        yield (
            f"This run does not use {REDIS_DATA}/, where an earlier run's Redis may have left "
            "tasks. They come back when a run uses Redis. To drop them, delete that folder."
        )


def _known_files(chosen: str | None) -> list[str]:
    """It remembers `chosen` for later runs."""
    paths = {str(PRIVATE_FILE.resolve()), chosen, file_of(os.environ.get("CONQUEUE_STORE"))}
    with suppress(OSError, ValueError, TypeError):
        paths.update(map(str, json.loads(_USED_FILES.read_text())))
    known = sorted(path for path in paths if path and (path == chosen or os.path.exists(path)))
    _USED_FILES.write_text(json.dumps(known))
    return list(filter(os.path.exists, known))


def _tasks_in(path: str, prefix: str) -> Iterator[str]:
    client = Conqueue(STORE=SQLITE + path, PREFIX=prefix).client()
    every = [queue.stats() for queue in client.queues()]
    if count := sum(q.queued + q.running + q.scheduled + q.waiting + q.failed for q in every):
        yield (
            f"This run does not use {path}, which holds {counted(count, 'task')}, unfinished or "
            f"failed. To reach them, give `conqueue info` or `conqueue worker` "
            f"--url {shlex.quote(SQLITE + path)}. `conqueue copy` takes them to another store."
        )


def _workers_on(path: str, prefix: str) -> Iterator[str]:
    """Such a worker does not reload, so some tasks would run old code."""
    for worker in Conqueue(STORE=SQLITE + path, PREFIX=prefix).client().workers():
        yield f"Another worker, process {worker.pid}, also takes tasks from this file."
