"""The start and the stop of a child, as the application sees them."""

from collections.abc import Iterator
from contextlib import contextmanager

from conqueue.lib import loops
from conqueue.worker.logs import defaults
from conqueue.worker.logs.defaults import log
from conqueue.worker.plan import Plan


@contextmanager
def child_lifetime(plan: Plan, loop: loops.Loop) -> Iterator[None]:
    """An error in a child_start hook is a failed start; one in a child_stop hook is logged.

    Each attempt starts from a copy of the context that the child_start hooks leave here.
    """
    loops.home.set(loop)
    for hook in plan.registry.hooks["child_start"]:
        hook()
    defaults.stay_enabled()
    try:
        yield
    finally:
        for hook in plan.registry.hooks["child_stop"]:
            try:
                hook()
            except Exception:
                log.exception("A child_stop hook failed")
