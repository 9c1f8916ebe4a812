"""Imports that need one of the package's extras."""

from collections.abc import Iterator
from contextlib import contextmanager

from conqueue.lib.exceptions import MissingExtra


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Put the imports in this block, so that a missing package names the fix."""
    try:
        yield
    except ModuleNotFoundError as error:
        python = " It needs Python 3.12 or later." if extra == "django" else ""
        raise MissingExtra(
            f"This needs {error.name}, from conqueue's {extra!r} extra.{python} "
            f"In your clone of conqueue, run: pip install '.[{extra}]'"
        ) from None
