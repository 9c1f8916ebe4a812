"""How a worker with many queues names them, so that a claim costs what it does with a few.

Redis keeps, for each roster, those of its queues that may have tasks: see lua/pieces/roster.lua.
To a child, a roster is one more queue, and the last.
"""

import hashlib
from collections.abc import Mapping, Sequence

from msgspec import Struct

from conqueue.lib.codec import dump
from conqueue.lib.layout import ENDINGS_SUFFIX

MAX_NAMED_QUEUES = 16
# These few keep their place ahead of the roster in every shard of a Cluster at once.
_MOST_URGENT = 4


class Roster(Struct, frozen=True, omit_defaults=True):
    name: str
    queues: Sequence[str]
    weights: Mapping[str, float] | None = None
    ranks: Sequence[int] | None = None  # from 1, if any queues share one and so take turns


def find_roster(
    ranks: Mapping[str, int], weights: Mapping[str, float], takes: str
) -> Roster | None:
    """Workers that would claim the same tasks in the same order share one."""
    queues = list(ranks)
    if len(queues) <= MAX_NAMED_QUEUES:
        return None
    if own := {queue: weights[queue] for queue in queues if queue in weights}:
        return Roster(_name(queues, own, takes), queues, own)
    # Queues that take turns are all named, or all listed.
    listed = [queue for queue in queues if ranks[queue] >= ranks[queues[_MOST_URGENT]]]
    places = [ranks[queue] for queue in listed]
    if len(set(places)) == len(places):
        return Roster(_name(listed, {}, takes), listed)
    return Roster(_name(listed, places, takes), listed, ranks=places)


def endings_roster(queues: Sequence[str], takes: str) -> Roster:
    """The hidden queues that hold those queues' endings. They take turns."""
    hidden = [queue + ENDINGS_SUFFIX for queue in queues]
    return Roster(_name(hidden, takes) + ENDINGS_SUFFIX, hidden, ranks=[1] * len(hidden))


def _name(*facts: object) -> str:
    return f"*{hashlib.sha256(dump(facts)).hexdigest()[:16]}"
