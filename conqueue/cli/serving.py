"""Serves the web application on a socket, for `conqueue web` and `conqueue dev`."""

import errno
import secrets
import socket

import click

from conqueue import ConfigError, Conqueue
from conqueue.lib.extras import needs_extra


def listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family)
    except (OSError, TypeError) as error:  # TypeError is for a name that IDNA cannot encode
        is_port = isinstance(error, OSError) and error.errno in (errno.EADDRINUSE, errno.EACCES)
        fix = "Try another --port" if is_port else "Give --host an address of this machine"
        raise ConfigError(f"Cannot listen on {host}:{port}: {error}. {fix}.") from None
    # asyncio sets this only on the sockets that it makes. Without it, each answer waits 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def serve(app: Conqueue, listener: socket.socket) -> None:
    with needs_extra("web"):
        import uvicorn

    made = None if app.settings.web_token else secrets.token_urlsafe(24)
    if made:
        app.reconfigure(WEB_TOKEN=made)
    # No access log: a login link has the token in it.
    config = uvicorn.Config(
        app.web(), log_level="warning", access_log=False, timeout_graceful_shutdown=5
    )
    host, port = listener.getsockname()[:2]
    address = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
    click.echo(f"Serving at {address}")
    if made:
        click.echo(
            f"No WEB_TOKEN is set, so this run has its own. Log in at {address}/login?token={made}"
        )
    uvicorn.Server(config).run([listener])
