"""What an app has been told to run: functions, queue handlers and hooks."""

import inspect
import sys
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, get_args

from msgspec import Struct

from conqueue.lib.batching import Batching
from conqueue.lib.exceptions import ConfigError
from conqueue.lib.hooks import Around, Event
from conqueue.lib.reimports import Run, current_run, is_rerun_of, is_run_again, is_same_def
from conqueue.lib.schedules import Schedule, options_for_ticks, read_schedule
from conqueue.lib.typed.parameters import parameters_of
from conqueue.lib.typed.signature import Signature
from conqueue.lib.values import milliseconds

_RECEIVERS = ("self", "cls", "this", "klass")


class Definition(Struct, frozen=True):
    """A function that runs tasks, and how its tasks differ from their queue's policy."""

    function: Callable[..., Any]
    queue: str
    overrides: Mapping[str, Any] = {}
    signature: Signature | None = None
    add_options: Mapping[str, Any] = {}
    batching: Batching | None = None  # for a queue's handler that takes a list of payloads


class Registry:
    def __init__(self) -> None:
        self.functions: dict[str, Definition] = {}
        self.handlers: dict[str, Definition] = {}  # by queue, from all of the app's workers
        self.batches: dict[str, Definition] = {}  # by queue, from @app.batch
        self.schedules: dict[str, Schedule] = {}
        self.hooks: dict[str, list[Callable[..., object]]] = {e: [] for e in get_args(Event)}
        self.finders: list[Callable[[str], Callable[..., Any] | None]] = []
        # For adapters: a finder that also knows a function's queue and options.
        self.sources: list[Callable[[str], Definition | None]] = []
        self.around_add: list[Around] = []
        self.around: list[Around] = []
        # For adapters: each makes a context manager, which is entered around each run of a
        # task_failed or task_ended hook, on its thread. No around_task hook covers those runs.
        self.around_hooks: list[Callable[[], AbstractContextManager[object]]] = []
        # For error trackers: called with (task, error) before each failed attempt is logged.
        self.failure_watchers: list[Callable[[Any, BaseException], None]] = []
        self.found: dict[str, Definition] = {}  # in TASK_MODULES, once a worker has looked
        self._runs: dict[str, Run | None] = {}  # what registered each of `functions`

    def find(self, name: str | None) -> Definition | None:
        return self.functions.get(name or "") or self.found.get(name or "")

    def handler_of(self, queue: str) -> Definition | None:
        return self.handlers.get(queue) or self.batches.get(queue)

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
        usual = options_for_ticks(known.add_options, schedule.given.get("params"))
        given = {"queue": known.queue, **usual, **schedule.given}
        return read_schedule(schedule.name, given, max_bytes)

    def add_function(self, name: str, definition: Definition, schedule: Schedule | None) -> None:
        """Raises ConfigError, and changes nothing, if another function has the name."""
        function, run = definition.function, current_run()
        if (owner := self.handler_of(definition.queue)) and owner.batching:
            raise _queue_clash(definition.queue, owner.function, function)
        if known := self.functions.get(name):
            if known.function != function:
                is_alike = _qualified_name(known.function) == _qualified_name(function)
                if not (is_alike and is_run_again(self._runs[name], run, function)):
                    raise name_clash(name, known.function, function)
                self.schedules.pop(name, None)
            elif not is_rerun_of(self._runs[name], run, function):
                other = self.schedules.get(name)
                is_rescheduled = schedule and other and schedule.given != other.given
                if is_rescheduled or known.overrides != definition.overrides:
                    raise ConfigError(
                        f"{name!r} is a task already, with other options, and a worker could "
                        "follow only one set. Give each its own name= in @app.task."
                    )
        elif (found := self.found.get(name)) and not is_same_def(found.function, function):
            raise name_clash(name, found.function, function)
        self.functions[name], self._runs[name] = definition, run
        if schedule:
            self.schedules[name] = schedule

    def add_batch(self, definition: Definition) -> None:
        """Raises ConfigError, and changes nothing, if other code has its queue."""
        queue, function = definition.queue, definition.function
        self.check_has_no_functions(queue, function)
        known = self.handler_of(queue)
        if known and not (queue in self.batches and is_same_def(known.function, function)):
            raise _queue_clash(queue, function, known.function)
        self.batches[queue] = definition

    def check_has_no_functions(self, queue: str, batch_handler: Callable[..., Any]) -> None:
        for other in self.functions.values():
            if other.queue == queue:
                raise _queue_clash(queue, batch_handler, other.function)

    def check_name(self, name: str, undecorated: Callable[..., Any]) -> None:
        """Raises ConfigError if a task of that name would run some other function."""
        if (known := self.functions.get(name)) and not is_same_def(known.function, undecorated):
            raise name_clash(name, known.function, undecorated)

    def summary(self) -> tuple[object, ...]:
        """Equal for two registries that the same code filled."""
        counts = (*map(len, self.hooks.values()), len(self.around), len(self.finders))
        return *sorted(self.functions), *sorted(self.batches), *counts


def yields(function: object) -> bool:
    return inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function)


def check_not_generator(function: Callable[..., Any]) -> None:
    if yields(function):
        raise ConfigError(f"{function!r} yields, so calling it would not run it. Make it return.")


def check_not_method(function: Callable[..., Any]) -> None:
    """It sees only the `def`, since a class does not exist while its body runs."""
    name = _qualified_name(function)
    is_in_class = not f"<locals>.{name}".rpartition(".")[0].endswith("<locals>")
    if isinstance(function, classmethod) or (
        is_in_class and next(iter(parameters_of(function).signature.parameters), "") in _RECEIVERS
    ):
        raise ConfigError(
            f"{name} is a method, and a task cannot store its object or class. Put @app.task on a "
            "static method, or on a function that takes an id and calls the method."
        )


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


def name_clash(name: str, first: Callable[..., Any], second: Callable[..., Any]) -> ConfigError:
    hint = " If a decorator made them, have it use functools.wraps." if "<locals>" in name else ""
    return ConfigError(
        f"Two functions are named {name!r}: {_describe(first)} and {_describe(second)}. A worker "
        f"could run only one of them, so give each its own name= in @app.task.{hint}"
    )


def _queue_clash(queue: str, owner: Callable[..., Any], other: Callable[..., Any]) -> ConfigError:
    return ConfigError(
        f"The batch handler {_describe(owner)} needs the queue {queue!r} to itself, and "
        f"{_describe(other)} uses it too. Give one of them another queue=."
    )


def _describe(function: Callable[..., Any]) -> str:
    code = getattr(inspect.unwrap(function), "__code__", None)
    return _qualified_name(function) + (
        f" ({code.co_filename}:{code.co_firstlineno})" if code else ""
    )


def _qualified_name(function: Callable[..., Any]) -> str:
    return getattr(function, "__qualname__", type(function).__qualname__)
