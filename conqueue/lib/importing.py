"""Keeps a module that is imported for its definitions from starting a worker."""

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
