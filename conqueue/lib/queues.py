"""The setting QUEUES: what differs from one queue to the next."""

from collections.abc import Mapping
from dataclasses import dataclass

from conqueue.lib import values
from conqueue.lib.exceptions import ConfigError, QueueNameError
from conqueue.lib.names import check_queue_name
from conqueue.lib.policy import POLICY_READERS, Policy, read_overrides


@dataclass(frozen=True)
class QueueSettings:
    policy: Policy


def read_queues(name: str, value: object, policy: Policy) -> dict[str, QueueSettings]:
    if not isinstance(value, Mapping) or not all(isinstance(v, Mapping) for v in value.values()):
        values.refuse(name, value, "a dict of dicts, such as {'feeds': {'retries': 3}}")
    queues = {}
    for queue, options in value.items():
        try:
            queues[check_queue_name(queue)] = _read_queue(options, policy)
        except (ConfigError, QueueNameError) as error:
            raise ConfigError(f"In {name}[{queue!r}]: {error}") from None
    return queues


def _read_queue(options: Mapping[str, object], policy: Policy) -> QueueSettings:
    values.check_names("option", options, POLICY_READERS)
    return QueueSettings(policy.overridden(read_overrides(options)))
