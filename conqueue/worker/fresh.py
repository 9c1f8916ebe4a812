"""Children that start as a new interpreter, and run the user's script up to listen_tasks().

Such a child first runs the script under the name `__mp_main__`, as multiprocessing does, so that
whatever is under the `__main__` guard is skipped. If that includes listen_tasks(), it rebuilds the
worker from its parts, pickled by reference. If they cannot be found that way, the only route to
them is through the guard, so the script runs as `__main__`.
"""

import importlib.util
import json
import os
import pickle
import subprocess
import sys
import types
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

import msgspec

from conqueue.lib.exceptions import ConfigError
from conqueue.lib.importing import needs_extra, pickled_or_none
from conqueue.lib.names import STARTING_CHILD
from conqueue.worker import signals
from conqueue.worker.child.main import Wiring, die_with_supervisor, leave_last_words, run_child
from conqueue.worker.journal import Journal
from conqueue.worker.logs import defaults
from conqueue.worker.workload import Workload

_PATCH = "from gevent import monkey; monkey.patch_all()"
_BOOT = "from conqueue.worker.fresh import boot; boot()"


class FreshStarter:
    def __init__(self, rebuild: Callable[[], Workload], *, gevent: bool) -> None:
        main = sys.modules["__main__"]
        spec, path = getattr(main, "__spec__", None), getattr(main, "__file__", "")
        if not os.path.isfile(path):
            raise ConfigError(
                "Fresh children run the worker's script again, but there is no script. Put the "
                "worker in a file, or set USE_MULTI_PROCESSING = False."
            )
        if gevent:
            with needs_extra("gevent"):
                importlib.import_module("gevent")
        self._boot = f"{_PATCH}; {_BOOT}" if gevent else _BOOT
        pickled = pickled_or_none(rebuild)
        self._script = {
            "module": spec and spec.name,
            "path": os.path.abspath(path),
            "argv": sys.argv,
            "name": "__mp_main__",
            "rebuild": pickled and pickled.hex(),
        }

    def __call__(self, wiring: Wiring, foreign: Sequence[int]) -> "subprocess.Popen[bytes]":
        orders = json.dumps({"wiring": msgspec.to_builtins(wiring), **self._script})
        flags = subprocess._args_from_interpreter_flags()  # type: ignore[attr-defined]
        return subprocess.Popen(
            [sys.executable, *flags, "-c", f"import sys; sys.path[:] = {sys.path!r}; {self._boot}"],
            env={**os.environ, STARTING_CHILD: orders},
            stdin=subprocess.DEVNULL,
            pass_fds=wiring.descriptors,
            process_group=0,
        )


def boot() -> NoReturn:
    orders = json.loads(os.environ[STARTING_CHILD])
    wiring = msgspec.convert(orders["wiring"], Wiring)
    die_with_supervisor(wiring.lifeline)
    signals.let_through()
    sys.argv = orders["argv"]
    try:
        _run_script(orders)
        if orders["name"] == "__main__":
            raise ConfigError("The script ended in a fresh child without calling listen_tasks().")
        become_child(_unpickle_or_restart(orders)())
    except BaseException:
        leave_last_words(Journal(wiring.journal))
        os._exit(1)


def become_child(workload: Workload) -> NoReturn:
    orders = json.loads(os.environ.pop(STARTING_CHILD))
    with defaults.applied():
        run_child(workload, msgspec.convert(orders["wiring"], Wiring))


def _unpickle_or_restart(orders: dict[str, Any]) -> Any:
    with suppress(AttributeError, ImportError):
        if orders["rebuild"]:
            return pickle.loads(bytes.fromhex(orders["rebuild"]))
    os.environ[STARTING_CHILD] = json.dumps({**orders, "name": "__main__"})
    with signals.held_back():
        return os.execv(sys.executable, sys.orig_argv)


def _run_script(orders: dict[str, Any]) -> None:
    """Run it in a module that stays, and that is `__main__` whatever its name."""
    name = orders["name"]
    module = sys.modules["__main__"] = sys.modules[name] = types.ModuleType(name)
    module.__file__ = orders["path"]
    if orders["module"] and (spec := importlib.util.find_spec(orders["module"])):
        module.__spec__, module.__package__ = spec, spec.parent
    exec(compile(Path(orders["path"]).read_bytes(), orders["path"], "exec"), vars(module))
