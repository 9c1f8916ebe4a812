"""How a worker with many queues names them, so that a claim costs what it does with a few.

Redis keeps, for each roster, those of its queues that may have tasks: see lua/pieces/roster.lua.
To a child, a roster is one more queue, and the last.
"""

import hashlib
from collections.abc import Mapping, Sequence

from msgspec import Struct

from conqueue.lib.codec import dump

MAX_NAMED_QUEUES = 16
# These few keep their place ahead of the roster in every shard of a Cluster at once.
_MOST_URGENT = 4


class Roster(Struct, frozen=True, omit_defaults=True):
    name: str
    queues: Sequence[str]
    weights: Mapping[str, float] | None = None


def find_roster(queues: Sequence[str], weights: Mapping[str, float], takes: str) -> Roster | None:
    """Workers that would claim the same tasks in the same order share one."""
    if len(queues) <= MAX_NAMED_QUEUES:
        return None
    own = {queue: weights[queue] for queue in queues if queue in weights}
    listed = queues if own else queues[_MOST_URGENT:]
    digest = hashlib.sha256(dump([listed, own, takes])).hexdigest()
    return Roster(f"*{digest[:16]}", listed, own or None)
