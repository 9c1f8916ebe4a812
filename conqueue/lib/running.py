"""Which task's handler is running. The worker sets it, and the client reads it too."""

from collections.abc import Callable, Mapping
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from conqueue.store.contract import Adder, Store
    from conqueue.worker.child.current import CurrentTask

# It holds a function, so that tasks that never ask cost nothing.
running: ContextVar[Callable[[], "CurrentTask"]] = ContextVar("conqueue.running")

# `drain` sets it. A handler's `result()` calls it, to have tasks run until the argument gives True.
while_waiting: ContextVar[Callable[[Callable[[], bool]], None]] = ContextVar("conqueue.waiting")


# `spawn` sets it while it calls a function's `enqueue`, so that the add is saved as its step.
spawning: ContextVar["Callable[[Store, Mapping[str, Any]], Adder] | None"] = ContextVar(
    "conqueue.spawning", default=None
)
