"""`conqueue outbox`."""

import click

from conqueue import ConfigError, Conqueue
from conqueue.cli.apps import outbox_option, override, with_app
from conqueue.cli.output import answer, json_option
from conqueue.outbox.database import TABLE_NAME


@click.group()
def outbox() -> None:
    """Look after the table for tasks that are added in a transaction.

    \b
    conqueue outbox create --app myapp
    """


@outbox.command()
@outbox_option
@json_option
@with_app
def create(app: Conqueue, outbox_url: str | None, as_json: bool) -> None:
    """Make the table, unless it is there. It does not need the store.

    \b
    conqueue outbox create --app myapp
    conqueue outbox create --outbox-url postgresql+psycopg://localhost/shop
    """
    override(app, OUTBOX_URL=outbox_url)
    if not (database := app._backend.outbox.database(app._backend.store)):
        raise ConfigError("Name the database in the setting OUTBOX_URL, or with --outbox-url.")
    is_new = database.create()
    words = "now has" if is_new else "already had"
    answer(as_json, {"created": is_new}, f"{database.title} {words} the table {TABLE_NAME}.")
