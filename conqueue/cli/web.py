"""`conqueue web`."""

import click

from conqueue import Conqueue
from conqueue.cli.apps import allow_host_option, allow_hosts, with_app
from conqueue.cli.serving import listen, serve


@click.command()
@click.option("--host", default="127.0.0.1", show_default=True)
@click.option("--port", default=8080, type=click.IntRange(0, 65535), show_default=True)
@allow_host_option
@with_app
def web(app: Conqueue, host: str, port: int, hosts: tuple[str, ...]) -> None:
    """Serve the dashboard, the JSON API and the metrics.

    Everything but /healthz needs WEB_TOKEN, or CONQUEUE_WEB_TOKEN. With neither, it makes a token
    and prints a login link.

    \b
    conqueue web --app myapp
    conqueue web --url redis://cache:6379 --host 0.0.0.0 --port 9000
    """
    allow_hosts(app, hosts)
    serve(app, listen(host, port))
