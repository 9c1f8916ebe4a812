"""`conqueue worker`."""

from collections.abc import Sequence

import click

from conqueue import Conqueue
from conqueue.cli.apps import (
    allow_host_option,
    allow_hosts,
    import_user_module,
    module_option,
    override,
    with_app,
)


@click.command()
@click.argument("queues", nargs=-1)
@module_option
@click.option("--burst", is_flag=True, help="Stop when nothing is ready.")
@click.option(
    "--processes",
    type=click.IntRange(min=0),
    help="How many children. 0 runs handlers in this process, so that breakpoint() works.",
)
@click.option("--concurrency", type=click.IntRange(min=1), help="Tasks at once in each child.")
@allow_host_option
@with_app
def worker(
    app: Conqueue,
    queues: tuple[str, ...],
    modules: tuple[str, ...],
    burst: bool,
    processes: int | None,
    concurrency: int | None,
    hosts: tuple[str, ...],
) -> None:
    """Run tasks from QUEUES, in order of priority; by default, from all that have a handler.

    \b
    conqueue worker --app myapp
    conqueue worker --app myapp:app --processes 4 high low
    conqueue worker --module count --burst
    conqueue worker --allow-host app.example --concurrency 50
    """
    apply_flags(app, modules=modules, processes=processes, concurrency=concurrency, hosts=hosts)
    chosen = app.worker(queues or None)
    chosen._adopt_handlers()
    chosen.listen_tasks(burst=burst)


def apply_flags(
    app: Conqueue,
    *,
    modules: Sequence[str],
    processes: int | None,
    concurrency: int | None,
    hosts: Sequence[str],
) -> None:
    """What the flags do to the settings, here and in Django's conqueue_worker."""
    allow_hosts(app, hosts)
    added = [import_user_module(module).__name__ for module in modules]
    override(
        app,
        TASK_MODULES=[*app.settings.task_modules, *added] if added else None,
        CONCURRENCY=concurrency,
        POOLSIZE_PER_WORKER=processes or None,
        USE_MULTI_PROCESSING=None if processes is None else processes > 0,
    )
