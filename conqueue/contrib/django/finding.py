"""Finds the project's tasks, importing only its installed apps and TASK_MODULES."""

import importlib
import logging
import sys
from collections.abc import Collection, Iterator
from types import ModuleType

from django.apps import AppConfig, apps
from django.tasks import Task
from django.utils.module_loading import module_has_submodule

from conqueue.lib.importing import import_definitions, is_missing

log = logging.getLogger("conqueue")


def find_task(name: str, task_modules: Collection[str]) -> Task | None:
    """`name` may come from the store, and so from anyone who can write there."""
    path, _, attribute = name.rpartition(".")
    if not is_allowed(path, task_modules):
        return None
    try:
        module = importlib.import_module(path)
    except ModuleNotFoundError as error:
        if is_missing(path, error):
            return None  # the next deploy may have it
        raise
    if isinstance(found := vars(module).get(attribute), Task) and found.module_path == name:
        return found
    # As in `send_later = task(send)`.
    return next((task for task in _own_tasks(module) if task.module_path == name), None)


def is_allowed(module: str, task_modules: Collection[str]) -> bool:
    parts = module.split(".")
    if "__main__" in parts or not all(part.isidentifier() for part in parts):
        return False
    # A test's `available_apps` sets some aside, but a worker has them all.
    registries = (apps.app_configs, *apps.stored_app_configs)
    packages = (*(app.name for one in registries for app in one.values()), *task_modules)
    return any(f"{module}.".startswith(f"{package}.") for package in packages)


def imported_tasks(task_modules: Collection[str]) -> Iterator[Task]:
    for name, module in list(sys.modules.items()):
        if isinstance(module, ModuleType) and is_allowed(name, task_modules):
            yield from _own_tasks(module)


def import_tasks_modules() -> None:
    for config in apps.get_app_configs():
        if not module_has_submodule(config.module, "tasks"):
            continue
        try:
            import_definitions(f"{config.name}.tasks")
        except ModuleNotFoundError as error:
            # A reusable app may have tasks for Celery, which this project need not have.
            if not is_third_party(config):
                raise
            log.warning("Skipping %s.tasks: %s", config.name, error)


def is_third_party(config: AppConfig) -> bool:
    return any(f"/{folder}/" in config.path for folder in ("site-packages", "dist-packages"))


def _own_tasks(module: ModuleType) -> Iterator[Task]:
    for value in list(vars(module).values()):
        # Not isinstance, which would evaluate each of Django's lazy objects.
        if issubclass(type(value), Task) and value.func.__module__ == module.__name__:
            yield value
