"""The name of every key and channel. docs/architecture.rst describes them.

A shard's keys all start with its base: the prefix, and on a Cluster a hash tag. A name that ends
in ":" is followed by a queue, an id or the like. Scripts say `key.tasks` and `channel.wake`.
"""

from typing import Final

FORMAT: Final = 1

KEYS: Final = {
    "ready": ":",
    "meta": "#meta",
    "queues": "#queues",
    "tasks": "#tasks",
    "task": "#task:",
    "results": "#results:",
    "sent": "#sent:",
    "scheduled": "#scheduled:",
    "waiting": "#waiting:",
    "queue": "#queue:",
    "unique": "#unique",
    "cancelling": "#cancelling",
    "parents": "#parents:",
    "dependents": "#dependents:",
    "chores": "#chores",
    "line": "#line:",
    "turns": "#turns:",
    "keyed": "#keyed:",
    "busy": "#busy:",
    "held": "#held:",
    "rate": "#rate:",
    "permits": "#permits:",
    "permit_sleepers": "#permit-sleepers:",
    "timers": "#timers",
    "leases": "#leases",
    "calls": "#calls",
    "served": "#served",
    "claims": "#claims",
    "sleepers": "#sleepers:",
    "workers": "#workers",
}
FAILED_SUFFIX: Final = ":failed"

CHANNELS: Final = {
    "wake": "#wake:",
    "upkeep": "#upkeep:",
    "ended": "#ended:",
}


def channel(prefix: str, name: str, listener: str = "") -> str:
    return prefix + CHANNELS[name] + listener


def script_keys(base: str) -> tuple[bytes, ...]:
    """The keys that a script declares. It derives the others, which share their slot."""
    return ((base + KEYS["meta"]).encode(),)
