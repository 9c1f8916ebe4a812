"""The setting QUEUES: what differs from one queue to the next."""

from collections.abc import Callable, Mapping
from functools import partial

from msgspec import Struct

from conqueue.lib import values
from conqueue.lib.exceptions import ConfigError
from conqueue.lib.names import check_queue_name
from conqueue.lib.policy import POLICY_READERS, Policy, read_overrides
from conqueue.lib.rates import read_rate

_LIMIT_READERS: Mapping[str, Callable[[str, object], object]] = {
    "rate": read_rate,
    "rate_per_key": read_rate,
    "max_running": partial(values.whole, least=1),
    "max_running_per_key": partial(values.whole, least=1),
    "ordered": values.flag,
}


class QueueSettings(Struct, frozen=True):
    policy: Policy
    limits: Mapping[str, object]  # as Redis records them
    weight: float | None


def read_queues(name: str, value: object, policy: Policy) -> dict[str, QueueSettings]:
    queues = {}
    for queue, options in values.sections(name, value, "{'feeds': {'retries': 3}}"):
        with values.in_section(name, queue):
            queues[check_queue_name(queue)] = _read_queue(options, policy)
    return queues


def _read_queue(options: Mapping[str, object], policy: Policy) -> QueueSettings:
    values.check_names("option", options, [*POLICY_READERS, *_LIMIT_READERS, "weight"])
    given = {name: value for name, value in options.items() if value is not None}
    limits = {
        name: read(name, given[name]) for name, read in _LIMIT_READERS.items() if name in given
    }
    if limits.get("ordered") and limits.get("max_running_per_key", 1) != 1:
        raise ConfigError("ordered runs one task of a key at a time; drop max_running_per_key.")
    return QueueSettings(
        policy=policy.overridden(read_overrides(options)),
        limits={name: limit for name, limit in limits.items() if limit},
        weight=values.positive("weight", given["weight"]) if "weight" in given else None,
    )
