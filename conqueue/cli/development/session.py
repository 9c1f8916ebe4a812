"""Starts the store, the worker and the dashboard, reloads on change, and stops them all."""

import signal
import socket
import threading
from collections.abc import Mapping
from contextlib import ExitStack, closing, suppress

import click

from conqueue import ConfigError
from conqueue.cli.development.folder import own_folder
from conqueue.cli.development.leftovers import warnings
from conqueue.cli.development.link import TOKEN_VARIABLE, link_token
from conqueue.cli.development.probe import last_known, probe
from conqueue.cli.development.program import Program
from conqueue.cli.development.reloading import STOP_SIGNALS, reload_until
from conqueue.cli.development.stores import AppFacts, PrivateStore, choose
from conqueue.cli.development.watchdog import watching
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
        watchdog = stack.enter_context(watching(locks=[lock.fileno()]))
        listener = stack.enter_context(_listen(port))
        token, fd = link_token(), listener.fileno()
        # An app that mounts the dashboard itself cannot be imported without some WEB_TOKEN.
        web_token = environment.get("CONQUEUE_WEB_TOKEN") or token
        environment = {**environment, TOKEN_VARIABLE: token, "CONQUEUE_WEB_TOKEN": web_token}
        private = stack.enter_context(closing(PrivateStore(redis_port, lock, watchdog)))
        worker = Program(["-m", f"{__package__}.worker", *worker_arguments], environment)
        dashboard = ["-m", f"{__package__}.dashboard", str(fd), *web_arguments]
        web = Program(dashboard, environment, fds=[fd])
        stack.callback(web.stop)
        stack.callback(worker.stop)
        app = probe(environment, stop, watchdog) or last_known(environment["CONQUEUE_APP"])
        if stop.is_set():
            return

        def use_store_of(app: AppFacts) -> None:
            choice = choose(app, private)
            worker.environment = web.environment = {**environment, **choice.variables}
            click.echo(printable(choice.description))
            for warning in warnings(choice.url, prefix or app.prefix):
                click.secho(printable(warning), fg="yellow")

        def start() -> None:
            worker.restart(watchdog)
            web.restart(watchdog)

        def reload() -> None:
            nonlocal app
            worker.restart(watchdog)  # first, so that it does not wait for a second import
            edited = probe(environment, stop, watchdog)
            if edited and edited != app:
                worker.stop()
                web.stop()
                use_store_of(app := edited)
                start()
            # While the app cannot be imported, the dashboard that has its settings stays.
            elif edited or not web.is_running():
                web.restart(watchdog)

        use_store_of(app)
        click.echo(
            f"Dashboard  http://127.0.0.1:{listener.getsockname()[1]}/login?token={token}\n"
            "Saving a Python file reloads the worker. Ctrl-C stops everything.\n"
        )
        programs = {"worker": worker, "dashboard": web}
        reload_until(stop, programs, ["."], start=start, reload=reload, check=private.check_running)


def _listen(port: int | None) -> socket.socket:
    if port is None:
        with suppress(ConfigError):
            return listen("127.0.0.1", 8080)
    return listen("127.0.0.1", port or 0)
