"""What an app has been told to run: functions, queue handlers and hooks."""

import inspect
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, get_args

from msgspec import Struct, field

from conqueue.lib.exceptions import ConfigError
from conqueue.lib.hooks import Around, Event
from conqueue.lib.schedules import Schedule, read_schedule
from conqueue.lib.signature import Signature
from conqueue.lib.values import milliseconds


class Definition(Struct, frozen=True):
    """A function that runs tasks, and how its tasks differ from their queue's policy."""

    function: Callable[..., Any]
    queue: str
    overrides: Mapping[str, Any] = field(default_factory=dict)
    signature: Signature | None = None
    add_options: Mapping[str, Any] = field(default_factory=dict)


class Registry:
    def __init__(self) -> None:
        self.functions: dict[str, Definition] = {}
        self.found: dict[str, Definition] = {}  # in TASK_MODULES, once a worker has looked
        self.handlers: dict[str, Definition] = {}  # by queue, from all of the app's workers
        self.schedules: dict[str, Schedule] = {}
        self.hooks: dict[str, list[Callable[..., object]]] = {e: [] for e in get_args(Event)}
        self.finders: list[Callable[[str], Callable[..., Any] | None]] = []
        # For adapters: a finder that also knows a function's queue and options.
        self.sources: list[Callable[[str], Definition | None]] = []
        self.around_add: list[Around] = []
        self.around: list[Around] = []

    def find(self, name: str | None) -> Definition | None:
        return self.functions.get(name or "") or self.found.get(name or "")

    def ask_sources(self, name: str | None) -> Definition | None:
        return next(filter(None, (source(name) for source in self.sources if name)), None)

    def result_ttls_ms(self) -> dict[str, int]:
        """By name, for the functions that have a result_ttl of their own."""
        return {
            name: milliseconds(one.overrides["result_ttl"])
            for name, one in self.functions.items()
            if "result_ttl" in one.overrides
        }

    def complete(self, schedule: Schedule, max_bytes: int) -> Schedule:
        """A schedule that names a known function gets that function's queue and options."""
        name = schedule.given.get("type")
        if not (known := self.find(name) or self.ask_sources(name)):
            return schedule
        given = {"queue": known.queue, **known.add_options, **schedule.given}
        return read_schedule(schedule.name, given, max_bytes)

    def add_function(self, name: str, definition: Definition) -> None:
        known = self.functions.get(name)
        # A script that another module imports defines its functions twice.
        if known and _place(known.function) != _place(definition.function):
            raise ConfigError(f"Two functions are named {name!r}; give one another name=.")
        self.functions[name] = definition

    def summary(self) -> tuple[object, ...]:
        """Equal for two registries that the same code filled."""
        counts = (*map(len, self.hooks.values()), len(self.around), len(self.finders))
        return *sorted(self.functions), *counts


def yields(function: object) -> bool:
    return inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function)


def check_not_generator(function: Callable[..., Any]) -> None:
    if yields(function):
        raise ConfigError(f"{function!r} yields, so calling it would not run it. Make it return.")


def function_name(function: Callable[..., Any]) -> str:
    if getattr(function, "__name__", "<lambda>") == "<lambda>" or inspect.ismethod(function):
        raise ConfigError(
            f"{function!r} has no name by which a worker could find it: it is a lambda, a method "
            "or an object. Define a function at the top level of a module."
        )
    return f"{module_name(function.__module__)}.{function.__qualname__}"


def module_name(name: str) -> str:
    """The script that is being run gets the name under which it would be imported."""
    if name not in ("__main__", "__mp_main__"):
        return name
    main = sys.modules["__main__"]
    if spec := getattr(main, "__spec__", None):
        return str(spec.name)
    if not (file := getattr(main, "__file__", None)):
        return "__main__"
    parts = [Path(file).stem]
    for folder in Path(file).absolute().parents:
        if not (folder / "__init__.py").exists():
            break
        parts.insert(0, folder.name)
    return ".".join(parts)


def _place(function: Callable[..., Any]) -> tuple[str, str]:
    return module_name(function.__module__), function.__qualname__
