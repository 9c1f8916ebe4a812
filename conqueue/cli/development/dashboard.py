"""The dashboard's process. It serves on a socket that outlasts reloads."""

import contextlib
import os
import socket

import click

from conqueue import ConfigError, Conqueue
from conqueue.cli.apps import allow_host_option, allow_hosts, load_app, override
from conqueue.cli.development.stores import URL_VARIABLE, move
from conqueue.cli.web import serve


@click.command()
@click.argument("fd", type=int)
@click.option("--prefix")
@allow_host_option
def dashboard(fd: int, prefix: str | None, hosts: tuple[str, ...]) -> None:
    url, token = os.environ[URL_VARIABLE], os.environ["CONQUEUE_WEB_TOKEN"]
    # The worker reports what is wrong with the app. The dashboard can do without it.
    with open(os.devnull, "w") as nowhere, contextlib.redirect_stdout(nowhere):
        app = Conqueue(STORE=url)
        if reference := os.environ["CONQUEUE_APP"]:
            with contextlib.suppress(ConfigError):
                app = load_app(reference)
        move(app, url)
        override(app, PREFIX=prefix, WEB_TOKEN=token)
        allow_hosts(app, hosts)
        serve(app, socket.socket(fileno=fd))


if __name__ == "__main__":
    with contextlib.suppress(click.Abort):
        dashboard(standalone_mode=False)
