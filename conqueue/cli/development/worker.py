"""The worker's process: `conqueue worker`, on the store that `conqueue dev` has chosen."""

import os

import click

from conqueue import Conqueue, ConqueueError
from conqueue.cli.apps import allow_host_option, load_app, module_option, override
from conqueue.cli.development.stores import URL_VARIABLE, move
from conqueue.cli.output import Failure
from conqueue.cli.worker import apply_flags


@click.command()
@click.argument("queues", nargs=-1)
@click.option("--prefix")
@click.option("--processes", type=int)
@module_option
@allow_host_option
def worker(
    queues: tuple[str, ...],
    prefix: str | None,
    processes: int | None,
    modules: tuple[str, ...],
    hosts: tuple[str, ...],
) -> None:
    url, reference = os.environ[URL_VARIABLE], os.environ["CONQUEUE_APP"]
    try:
        app = load_app(reference) if reference else Conqueue()
        move(app, url)
        override(app, PREFIX=prefix)
        apply_flags(app, modules=modules, processes=processes, concurrency=None, hosts=hosts)
        chosen = app.worker(queues or None)
        chosen._adopt_handlers()
        chosen.listen_tasks()
    except ConqueueError as error:
        raise Failure(str(error)) from None


if __name__ == "__main__":
    worker()
