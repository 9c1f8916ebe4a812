"""A Redis on loopback that keeps its data in the project's folder."""

import shutil
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO

from conqueue import ConfigError
from conqueue.cli.development.folder import FOLDER, REDIS_PID
from conqueue.cli.development.watchdog import Watchdog

REDIS_DATA = FOLDER / "appendonlydir"
_LOG, _PORT = FOLDER / "redis.log", FOLDER / "port"


def find_redis() -> str | None:
    return shutil.which("redis-server") or shutil.which("valkey-server")


@contextmanager
def private_redis(
    program: str, port: int | None, lock: IO[str], watchdog: Watchdog
) -> Iterator[tuple[str, subprocess.Popen[bytes]]]:
    """Gives its URL and its process, once it has loaded its data."""
    port = port or _usual_port()
    with _start(program, port, lock, watchdog) as server:
        try:
            _wait_until_ready(server)
            _PORT.write_text(f"{port}\n")
            yield f"redis://127.0.0.1:{port}", server
        finally:
            server.terminate()


def _usual_port() -> int:
    with suppress(OSError, ValueError, OverflowError):
        return _free_port(int(_PORT.read_text()))
    return _free_port(0)


def _free_port(wanted: int) -> int:
    with socket.create_server(("127.0.0.1", wanted)) as probe:
        return int(probe.getsockname()[1])


def _start(program: str, port: int, lock: IO[str], watchdog: Watchdog) -> subprocess.Popen[bytes]:
    settings = ["--bind", "127.0.0.1", "--port", str(port), "--pidfile", REDIS_PID.name]
    with _LOG.open("wb") as log:
        return watchdog.start(
            [program, *settings, "--appendonly", "yes", "--save", ""],
            cwd=FOLDER,
            stdout=log,
            stderr=log,
            pass_fds=[lock.fileno()],  # two servers must never share the files
        )


def _wait_until_ready(server: subprocess.Popen[bytes]) -> None:
    # Its log, unlike a ping, cannot be the answer of another server on that port.
    while b"ready to accept connections" not in _LOG.read_bytes().lower():
        if server.poll() is not None:
            raise stopped()
        time.sleep(0.02)


def stopped() -> ConfigError:
    last_lines = _LOG.read_text(errors="replace").splitlines()[-3:]
    return ConfigError("\n".join([f"Redis has stopped. The end of {_LOG}:", *last_lines]))
