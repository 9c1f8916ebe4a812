"""A Redis on loopback that keeps its data in the project's folder."""

import fcntl
import shutil
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO

from conqueue import ConfigError

FOLDER = Path(".conqueue")
_LOG, _PORT, _PID = FOLDER / "redis.log", FOLDER / "port", FOLDER / "redis.pid"


@contextmanager
def private_redis(port: int | None) -> Iterator[tuple[str, subprocess.Popen[bytes]]]:
    """Gives its URL and its process, once it has loaded its data."""
    program = shutil.which("redis-server") or shutil.which("valkey-server")
    if not program:
        raise ConfigError(
            "Neither redis-server nor valkey-server is on the PATH. Install one, for example with "
            "`apt install redis-server` or `brew install redis`."
        )
    with ExitStack() as stack:
        try:
            FOLDER.mkdir(mode=0o700, exist_ok=True)
            (FOLDER / ".gitignore").write_text("*\n")
            lock = stack.enter_context((FOLDER / "lock").open("w"))
        except OSError as error:
            raise ConfigError(f"Cannot keep Redis's data in {FOLDER.resolve()}: {error}") from None
        _take(lock)
        port = port or _usual_port()
        server = _start(program, port, lock)
        stack.callback(server.wait)
        stack.callback(server.terminate)
        _wait_until_ready(server)
        _PORT.write_text(f"{port}\n")
        yield f"redis://127.0.0.1:{port}", server


def _take(lock: IO[str]) -> None:
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise ConfigError(
            "`conqueue dev` is running in this folder already. If it was killed, stop the Redis "
            f"that it left with: kill $(cat {_PID})"
        ) from None


def _usual_port() -> int:
    with suppress(OSError, ValueError, OverflowError):
        return _free_port(int(_PORT.read_text()))
    return _free_port(0)


def _free_port(wanted: int) -> int:
    with socket.create_server(("127.0.0.1", wanted)) as probe:
        return int(probe.getsockname()[1])


def _start(program: str, port: int, lock: IO[str]) -> subprocess.Popen[bytes]:
    settings = ["--bind", "127.0.0.1", "--port", str(port), "--pidfile", _PID.name]
    with _LOG.open("wb") as log:
        return subprocess.Popen(
            [program, *settings, "--appendonly", "yes", "--save", ""],
            cwd=FOLDER,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            pass_fds=[lock.fileno()],  # two servers must never share the files
            start_new_session=True,  # Ctrl-C must not reach it before the worker has stopped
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
