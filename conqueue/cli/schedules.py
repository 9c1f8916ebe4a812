"""`conqueue schedules`."""

import click

from conqueue import Client, Conqueue, ScheduleInfo, ScheduleNotFound
from conqueue.cli.apps import with_app
from conqueue.cli.names import suggestion
from conqueue.cli.output import answer, json_option, print_json
from conqueue.lib.text import duration, from_now


@click.command()
@click.argument("words", metavar="[run NAME]", nargs=-1)
@json_option
@with_app
def schedules(app: Conqueue, words: tuple[str, ...], as_json: bool) -> None:
    """List the schedules, or add one's task now.

    \b
    conqueue schedules
    conqueue schedules run digest
    """
    match words:
        case ():
            _list(app.client().schedules(), as_json)
        case ("run", name):
            _run(app.client(), name, as_json)
        case _:
            raise click.UsageError("Write `conqueue schedules` or `conqueue schedules run NAME`.")


def _list(found: list[ScheduleInfo], as_json: bool) -> None:
    if as_json:
        print_json(found)
    elif not found:
        click.echo("No schedules. Those in your code appear once a worker has started.")
    else:
        from conqueue.cli import screen

        headings = ["Schedule", "Queue", "When", ">Last run", "Ended as", ">Next run"]
        screen.show([screen.table(headings, map(_row, found))])


def _row(one: ScheduleInfo) -> list[str]:
    when = (
        f"every {duration(one.every_seconds)}"
        if one.every_seconds
        else f"{one.cron} {one.timezone}"
    )
    last = from_now(one.last_run_at) or "never"
    ending = ": ".join(filter(None, (one.last_status, one.last_error)))
    return [one.name, one.queue, when, last, ending, from_now(one.next_run_at)]


def _run(client: Client, name: str, as_json: bool) -> None:
    try:
        task = client.run_schedule(name)
    except ScheduleNotFound as error:
        hint = suggestion(name, (one.name for one in client.schedules()))
        raise ScheduleNotFound(f"{error} {hint or '`conqueue schedules` lists them.'}") from None
    answer(as_json, {"id": task.id}, task.id)
