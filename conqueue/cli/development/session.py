"""Starts Redis, the worker and the dashboard, reloads on change, and stops them all."""

import secrets
import signal
import socket
import subprocess
import threading
from collections.abc import Mapping
from contextlib import ExitStack, suppress

import click

from conqueue import ConfigError
from conqueue.cli.development.private_redis import FOLDER, private_redis, stopped
from conqueue.cli.development.program import Program
from conqueue.cli.development.reloading import STOP_SIGNALS, reload_until
from conqueue.cli.web import listen
from conqueue.lib.importing import needs_extra

with needs_extra("web"):
    import uvicorn  # noqa: F401  # so that its absence is said once, before anything starts


def develop(
    *,
    worker_arguments: list[str],
    web_arguments: list[str],
    environment: Mapping[str, str],
    port: int | None,
    redis_port: int | None,
) -> None:
    stop = threading.Event()
    for number in STOP_SIGNALS:
        signal.signal(number, lambda *_: stop.set())
    with ExitStack() as stack:
        url, redis = stack.enter_context(private_redis(redis_port))
        listener = stack.enter_context(_listen(port))
        token, fd = _token(), listener.fileno()
        variables = {**environment, "CONQUEUE_REDIS_URL": url, "CONQUEUE_WEB_TOKEN": token}
        worker = Program(["-m", "conqueue", "worker", f"--url={url}", *worker_arguments], variables)
        dashboard = ["-m", f"{__package__}.dashboard", str(fd), *web_arguments]
        web = Program(dashboard, variables, fds=[fd])
        stack.callback(web.stop)
        stack.callback(worker.stop)
        click.echo(
            f"Redis      {url}, with its data in {FOLDER}/\n"
            f"Producers  export CONQUEUE_REDIS_URL={url}\n"
            f"Dashboard  http://127.0.0.1:{listener.getsockname()[1]}/login?token={token}\n"
            "Saving a Python file reloads the worker. Ctrl-C stops everything.\n"
        )
        programs = {"worker": worker, "dashboard": web}
        reload_until(stop, programs, ["."], lambda: _check_running(redis))


def _check_running(redis: subprocess.Popen[bytes]) -> None:
    if redis.poll() is not None:
        raise stopped()


def _listen(port: int | None) -> socket.socket:
    if port is None:
        with suppress(ConfigError):
            return listen("127.0.0.1", 8080)
    return listen("127.0.0.1", port or 0)


def _token() -> str:
    """The same in every run, so that a browser stays logged in."""
    path = FOLDER / "token"
    path.touch(mode=0o600)
    token = path.read_text().strip() or secrets.token_urlsafe(24)
    path.write_text(token)
    return token
