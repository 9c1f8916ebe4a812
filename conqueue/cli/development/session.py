"""Starts the store, the worker and the dashboard, reloads on change, and stops them all."""

import secrets
import signal
import socket
import threading
from collections.abc import Mapping
from contextlib import ExitStack, closing, suppress

import click

from conqueue import ConfigError
from conqueue.cli.development.folder import FOLDER, own_folder
from conqueue.cli.development.leftovers import warnings
from conqueue.cli.development.probe import probe
from conqueue.cli.development.program import Program
from conqueue.cli.development.reloading import STOP_SIGNALS, reload_until
from conqueue.cli.development.stores import AppFacts, PrivateStore, choose
from conqueue.cli.web import listen
from conqueue.lib.importing import needs_extra
from conqueue.lib.text import printable

with needs_extra("web"):
    import uvicorn  # noqa: F401  # so that its absence is said once, before anything starts


def develop(
    *,
    worker_arguments: list[str],
    web_arguments: list[str],
    environment: Mapping[str, str],
    prefix: str | None,
    port: int | None,
    redis_port: int | None,
) -> None:
    stop = threading.Event()
    for number in STOP_SIGNALS:
        signal.signal(number, lambda *_: stop.set())
    with ExitStack() as stack:
        lock = stack.enter_context(own_folder())
        listener = stack.enter_context(_listen(port))
        token, fd = _token(), listener.fileno()
        environment = {**environment, "CONQUEUE_WEB_TOKEN": token}
        private = stack.enter_context(closing(PrivateStore(redis_port, lock)))
        worker = Program(["-m", f"{__package__}.worker", *worker_arguments], environment)
        dashboard = ["-m", f"{__package__}.dashboard", str(fd), *web_arguments]
        web = Program(dashboard, environment, fds=[fd])
        stack.callback(web.stop)
        stack.callback(worker.stop)
        app = probe(environment, stop) or AppFacts()
        if stop.is_set():
            return

        def use_store_of(app: AppFacts) -> None:
            choice = choose(app, private)
            worker.environment = web.environment = {**environment, **choice.variables}
            click.echo(printable(choice.description))
            for warning in warnings(choice.url, prefix or app.prefix):
                click.secho(printable(warning), fg="yellow")

        def follow_the_app() -> None:
            """After the reload, so that a second import does not slow each one down."""
            nonlocal app
            if (edited := probe(environment, stop) or app) != app:
                worker.stop()
                web.stop()
                use_store_of(app := edited)
                worker.restart()
                web.restart()

        use_store_of(app)
        click.echo(
            f"Dashboard  http://127.0.0.1:{listener.getsockname()[1]}/login?token={token}\n"
            "Saving a Python file reloads the worker. Ctrl-C stops everything.\n"
        )
        programs = {"worker": worker, "dashboard": web}
        reload_until(stop, programs, ["."], private.check_running, follow_the_app)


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
