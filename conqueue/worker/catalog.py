"""Finds the functions and jobs that TASK_MODULES allows.

Only what is found here, or decorated, can be called by name. Nothing that the store holds is
ever imported or looked up as an attribute: write access to the store must not mean `os.system`.
"""

import inspect
import pkgutil
import sys
from collections.abc import Iterable, Iterator
from types import ModuleType
from typing import Any

from conqueue.lib.exceptions import ConfigError
from conqueue.lib.importing import import_definitions, is_missing
from conqueue.lib.names import DEFAULT_QUEUE, check_queue_name
from conqueue.lib.payloads import Job, job_type
from conqueue.lib.registry import Definition, module_name, yields
from conqueue.lib.typed.signature import Signature


def find_definitions(names: Iterable[str]) -> dict[str, Definition]:
    found: dict[str, Definition] = {}
    for module in dict.fromkeys(module for name in names for module in _import_tree(name)):
        for attribute, value in list(vars(module).items()):
            if _is_own_function(value, module):
                name = f"{module_name(module.__name__)}.{attribute}"
                definition = Definition(value, DEFAULT_QUEUE, signature=Signature(value))
            elif _is_own_job(value, module):
                name, definition = job_type(value), Definition(value, check_queue_name(value.queue))
            else:
                continue
            if (known := found.setdefault(name, definition)).function is not value:
                raise ConfigError(
                    f"{known.function.__name__} and {value.__name__} both have the type "
                    f"{name!r}; give each its own."
                )
    return found


def _is_own_function(value: Any, module: ModuleType) -> bool:
    # Decorators such as lru_cache return objects. So does @app.task, which has its own rules.
    wrapper = callable(value) and "__wrapped__" in dir(value) and not hasattr(value, "enqueue")
    return (
        (inspect.isfunction(value) or wrapper)
        and not yields(value)
        and value.__module__ == module.__name__
    )


def _is_own_job(value: Any, module: ModuleType) -> bool:
    is_job = inspect.isclass(value) and issubclass(value, Job)
    return is_job and value.__module__ == module.__name__ and "type" in vars(value)


def _import_tree(name: str) -> Iterator[ModuleType]:
    if name in ("__main__", module_name("__main__")):
        yield sys.modules["__main__"]  # importing the running script would run it again
        return
    try:
        module = import_definitions(name)
    except ModuleNotFoundError as error:
        if not is_missing(name, error):
            raise
        raise ConfigError(f"TASK_MODULES names {name!r}, which cannot be found.") from None
    yield module
    for below in pkgutil.iter_modules(getattr(module, "__path__", [])):
        if below.name != "__main__":
            yield from _import_tree(f"{name}.{below.name}")
