"""Which functions a child may call straight from its hot loop, with no Attempt around them."""

import logging
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from conqueue.lib.registry import Definition
from conqueue.worker.logs.defaults import log
from conqueue.worker.plan import Plan


class Shortcuts(NamedTuple):
    """For one queue. Their results are stored as lines, which all live `result_ttl_ms`."""

    result_ttl_ms: int
    handler: Callable[[Any], Any] | None
    functions: Mapping[str, Callable[..., Any]]


def find_shortcuts(plan: Plan, queue: str, *, allowed: bool) -> Shortcuts:
    handler = plan.handlers.get(queue)
    ttl_ms = plan.usual_result_ttl_ms(queue)
    if not allowed or plan.registry.around or log.isEnabledFor(logging.DEBUG):
        return Shortcuts(ttl_ms, None, {})

    def is_simple(definition: Definition) -> bool:
        policy = plan.policy(queue, definition)
        return policy.timeout is None and policy.result_ttl_ms == ttl_ms

    return Shortcuts(
        ttl_ms,
        handler.function if handler and is_simple(handler) else None,
        {
            name: one.function
            for name, one in plan.functions.items()
            if one.signature and not one.signature.converts and is_simple(one)
        },
    )
