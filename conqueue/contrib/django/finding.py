"""Finds a task by the name that Redis holds, importing only the project's own modules."""

import importlib
from collections.abc import Iterable

from django.apps import apps
from django.tasks import Task

from conqueue.lib.importing import is_missing


def find_task(name: str, task_modules: Iterable[str]) -> Task | None:
    module, _, attribute = name.rpartition(".")
    allowed = (*(config.name for config in apps.get_app_configs()), *task_modules)
    parts = module.split(".")
    if "__main__" in parts or not all(part.isidentifier() for part in parts):
        return None
    if not any(f"{module}.".startswith(f"{package}.") for package in allowed):
        return None
    try:
        found = vars(importlib.import_module(module)).get(attribute)
    except ModuleNotFoundError as error:
        if is_missing(module, error):
            return None  # the next deploy may have it
        raise
    # Not one that the module merely imports.
    return found if isinstance(found, Task) and found.module_path == name else None
