"""The group of commands, and how their errors are shown."""

from typing import Any

import click

from conqueue import ConqueueError
from conqueue.cli.web import web
from conqueue.cli.worker import worker
from conqueue.lib.text import printable


class Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except ConqueueError as error:
            raise click.ClickException(printable(str(error))) from None


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="conqueue")
def main() -> None:
    """A task queue on Redis."""


main.add_command(worker)
main.add_command(web)
