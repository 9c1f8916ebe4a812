"""The hooks that run as a child starts and stops."""

from collections.abc import Iterator
from contextlib import contextmanager

from conqueue.worker.current import log
from conqueue.worker.plan import Plan


@contextmanager
def child_lifetime(plan: Plan) -> Iterator[None]:
    """An error in a child_start hook is a failed start; one in a child_stop hook is logged."""
    for hook in plan.registry.hooks["child_start"]:
        hook()
    try:
        yield
    finally:
        for hook in plan.registry.hooks["child_stop"]:
            try:
                hook()
            except Exception:
                log.exception("A child_stop hook failed")
