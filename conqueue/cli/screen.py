"""Tables for people. Commands import this late, because rich is slow to import."""

import os
import sys
from collections.abc import Iterable, Sequence

import click
from rich import box
from rich.console import Console, Group, RenderableType
from rich.table import Table
from rich.text import Text

from conqueue.lib.text import printable

Part = RenderableType
_PIPE_WIDTH = 200


def show(parts: Iterable[Part]) -> None:
    target = console()
    with target.capture() as capture:
        target.print(stack(parts))
    click.echo("\n".join(line.rstrip(" ") for line in capture.get().split("\n")), nl=False)


def console() -> Console:
    sized = sys.stdout.isatty() or "COLUMNS" in os.environ
    return Console(markup=False, emoji=False, highlight=False, width=None if sized else _PIPE_WIDTH)


def stack(parts: Iterable[Part]) -> Part:
    """One below the other, with an empty line between them."""
    return Group(*[piece for part in parts for piece in ("", part)][1:])


def text(words: str, style: str = "") -> Text:
    """Users' text reaches rich only through this, so it is never markup or an escape."""
    return Text(printable(words), style=style)


def line(words: str, style: str = "", *, most: int = 160) -> Text:
    flat = " ".join(printable(words).split())
    return text(flat if len(flat) <= most else flat[: most - 1] + "…", style)


def number(count: int, style: str = "") -> Text:
    return text(f"{count:,}", style if count else "dim")


def table(headings: Sequence[str], rows: Iterable[Sequence[str | Text]]) -> Table:
    """A heading that starts with ">" is aligned right; one with "=" is the last to be wrapped."""
    made = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 0, 0, 1))
    for heading in headings:
        made.add_column(
            heading.lstrip(">="),
            justify="right" if heading.startswith(">") else "left",
            no_wrap=heading.startswith(("=", ">")),
            overflow="fold",
        )
    for row in rows:
        made.add_row(*(line(cell) if isinstance(cell, str) else cell for cell in row))
    return made
