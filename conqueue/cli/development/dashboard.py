"""The dashboard's process. It serves on a socket that outlasts reloads."""

import contextlib
import os
import socket

import click
import uvicorn

from conqueue import ConfigError, Conqueue
from conqueue.cli.apps import allow_host_option, allow_hosts, load_app, override
from conqueue.cli.development.link import TOKEN_VARIABLE, also_accepting
from conqueue.cli.development.probe import last_known
from conqueue.cli.development.stores import URL_VARIABLE, move


@click.command()
@click.argument("fd", type=int)
@click.option("--prefix")
@allow_host_option
def dashboard(fd: int, prefix: str | None, hosts: tuple[str, ...]) -> None:
    url, link_token = os.environ[URL_VARIABLE], os.environ[TOKEN_VARIABLE]
    app = _load(os.environ["CONQUEUE_APP"], url)
    move(app, url)
    token = app.settings.web_token or link_token
    override(app, PREFIX=prefix, WEB_TOKEN=token)
    allow_hosts(app, hosts)
    # No access log: a login link has the token in it.
    config = uvicorn.Config(
        also_accepting(link_token, app.web(), token),
        log_level="warning",
        access_log=False,
        timeout_graceful_shutdown=1,
    )
    uvicorn.Server(config).run([socket.socket(fileno=fd)])


def _load(reference: str, url: str) -> Conqueue:
    """The worker reports what is wrong with the app. The dashboard can do without it."""
    if reference:
        with (
            open(os.devnull, "w") as nowhere,
            contextlib.redirect_stdout(nowhere),
            contextlib.suppress(ConfigError, SystemExit),
        ):
            return load_app(reference)
    known = last_known(reference)
    return Conqueue(STORE=url, PREFIX=known.prefix, SHARDS=known.shards)


if __name__ == "__main__":
    with contextlib.suppress(click.Abort):
        dashboard(standalone_mode=False)
