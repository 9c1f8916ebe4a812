"""The folder in which `conqueue dev` keeps its data. One run at a time may use it."""

import fcntl
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO

from conqueue import ConfigError

FOLDER = Path(".conqueue")
REDIS_PID = FOLDER / "redis.pid"
_LAST_RUN_SECONDS = 20


@contextmanager
def own_folder() -> Iterator[IO[str]]:
    """Gives a locked file, for those processes to hold that may outlast a killed run."""
    with ExitStack() as stack:
        try:
            FOLDER.mkdir(mode=0o700, exist_ok=True)
            (FOLDER / ".gitignore").write_text("*\n")
            run_lock = stack.enter_context((FOLDER / "run.lock").open("w"))
            data_lock = stack.enter_context((FOLDER / "lock").open("w"))
        except OSError as error:
            raise ConfigError(f"Cannot keep data in {FOLDER.resolve()}: {error}") from None
        if not _try_to_lock(run_lock):
            raise ConfigError("`conqueue dev` is running in this folder already.")
        _wait_for_last_run(data_lock)
        yield data_lock


def _wait_for_last_run(data_lock: IO[str]) -> None:
    """If it was killed a moment ago, its watchdog is still stopping its programs."""
    deadline = time.monotonic() + _LAST_RUN_SECONDS
    while not _try_to_lock(data_lock):
        if time.monotonic() > deadline:
            fix = f" Stop the Redis that it left with: kill $(cat {REDIS_PID})"
            raise ConfigError(
                f"An earlier `conqueue dev` still uses {FOLDER}/.{fix * REDIS_PID.exists()}"
            )
        time.sleep(0.05)


def _try_to_lock(file: IO[str]) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
