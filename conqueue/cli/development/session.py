"""Starts Redis, the worker and the dashboard, reloads on change, and stops them all."""

import os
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
from conqueue.cli.serving import listen
from conqueue.lib.extras import needs_extra
from conqueue.lib.text import printable

with needs_extra("reload"):
    import watchfiles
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
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: stop.set())
    with ExitStack() as stack:
        url, redis = stack.enter_context(private_redis(redis_port))
        listener = stack.enter_context(_listen(port))
        token, fd = _token(), listener.fileno()
        variables = {
            **environment,
            "CONQUEUE_REDIS_URL": url,
            "CONQUEUE_WEB_TOKEN": token,
            # Cached bytecode misses an edit of the same size within the same second.
            "PYTHONDONTWRITEBYTECODE": "1",
            "PYTHONUNBUFFERED": "1",
        }
        worker = Program(["conqueue", "worker", f"--url={url}", *worker_arguments], variables)
        web = Program([f"{__package__}.dashboard", str(fd), *web_arguments], variables, fds=[fd])
        stack.callback(web.stop)
        stack.callback(worker.stop)
        click.echo(
            f"Redis      {url}, with its data in {FOLDER}/\n"
            f"Producers  export CONQUEUE_REDIS_URL={url}\n"
            f"Dashboard  http://127.0.0.1:{listener.getsockname()[1]}/login?token={token}\n"
            "Saving a Python file reloads the worker. Ctrl-C stops everything.\n"
        )
        _reload_until(stop, {"worker": worker, "dashboard": web}, redis)


def _reload_until(
    stop: threading.Event, programs: Mapping[str, Program], redis: subprocess.Popen[bytes]
) -> None:
    updates = watchfiles.watch(
        ".",
        watch_filter=watchfiles.PythonFilter(),
        stop_event=stop,
        rust_timeout=200,
        yield_on_timeout=True,
        ignore_permission_denied=True,
    )
    # They first start once the watch is on, so that no edit falls in between.
    for turn, changes in enumerate(updates):
        if redis.poll() is not None:
            raise stopped()
        if changes:
            path = min(os.path.relpath(path) for _, path in changes)
            click.secho(printable(f"{path} changed. Reloading."), bold=True)
        for name, program in programs.items():
            if changes or turn == 0:
                program.restart()
            elif program.has_just_ended():
                click.secho(f"The {name} has stopped. Save a file to start it again.", fg="yellow")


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
