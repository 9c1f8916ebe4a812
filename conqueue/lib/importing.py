"""Imports that can go wrong: users' modules, the package's extras, and what needs Unix."""

import importlib
import pickle
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from types import ModuleType

from conqueue.lib.exceptions import ConfigError, MissingExtra

_importing: ContextVar[bool] = ContextVar("importing", default=False)


def import_definitions(name: str) -> ModuleType:
    token = _importing.set(True)
    try:
        return importlib.import_module(name)
    finally:
        _importing.reset(token)


def check_not_importing() -> None:
    """Such a worker would block the import, and ignore `--url` and the other options."""
    if _importing.get():
        raise ConfigError(
            "listen_tasks() was called while conqueue imported this module. "
            'Put that call under `if __name__ == "__main__":`.'
        )


def is_missing(name: str, error: Exception) -> bool:
    """Whether the error is about that module or its package, not about one that it imports."""
    return isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}.")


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


def pickled_or_none(value: object) -> bytes | None:
    """For a fresh child, which imports whatever the pickle refers to."""
    try:
        return pickle.dumps(value)
    except Exception:  # pickle passes on whatever the user's objects raise
        return None


def check_can_run_tasks(what: str) -> None:
    """Call it before importing a worker's modules, which need POSIX."""
    if sys.platform == "win32":
        raise ConfigError(
            f"{what} needs Linux or macOS, and this is Windows. Run it in WSL or a container; "
            "adding tasks and reading results work here."
        )
