"""Imports users' modules for their definitions, without letting one start a worker."""

import importlib
from contextvars import ContextVar
from types import ModuleType

from conqueue.lib.exceptions import ConfigError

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
