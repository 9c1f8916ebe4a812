"""The folder in which `conqueue dev` keeps its data. One run at a time may use it."""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from conqueue import ConfigError

FOLDER = Path(".conqueue")
REDIS_PID = FOLDER / "redis.pid"


@contextmanager
def own_folder() -> Iterator[IO[str]]:
    """Gives the file that holds the lock."""
    try:
        FOLDER.mkdir(mode=0o700, exist_ok=True)
        (FOLDER / ".gitignore").write_text("*\n")
        lock = (FOLDER / "lock").open("w")
    except OSError as error:
        raise ConfigError(f"Cannot keep data in {FOLDER.resolve()}: {error}") from None
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            fix = f" If it was killed, stop the Redis that it left with: kill $(cat {REDIS_PID})"
            raise ConfigError(
                f"`conqueue dev` is running in this folder already.{fix * REDIS_PID.exists()}"
            ) from None
        yield lock
