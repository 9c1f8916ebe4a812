"""What a worker runs, as its children need to know it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from conqueue.lib.policy import Policy
from conqueue.store.topology import Topology


@dataclass(frozen=True)
class Handler:
    function: Callable[..., Any]
    policy: Policy


@dataclass(frozen=True)
class Plan:
    """`queues` is in order of priority."""

    topology: Topology
    queues: tuple[str, ...]
    handlers: Mapping[str, Handler]
