"""The order in which a child tries its queues."""

from collections.abc import Collection, Mapping, Sequence

# Shares are only as fine as the batches that make them up.
_WEIGHTED_BATCH = 50


def find_ranks(queues: Sequence[str], sharing: Collection[str]) -> dict[str, int]:
    """From 1, in order. Neighbours that are both in `sharing` have one rank, and take turns."""
    ranks: dict[str, int] = {}
    rank, last_shares = 0, False
    for queue in queues:
        rank += not (last_shares and queue in sharing)
        ranks[queue], last_shares = rank, queue in sharing
    return ranks


class QueueOrder:
    """By rank or, if any queue has a weight, by who is furthest behind.

    Within a rank, a turn is one claim. A serial child's claim is about 10 ms of work, so turns
    need no smaller batches, and a queue of quick tasks is not charged for having many.
    """

    def __init__(
        self, queues: Sequence[str], weights: Mapping[str, float], sharing: Collection[str] = ()
    ) -> None:
        self.order = list(queues)
        weighted = any(queue in weights for queue in queues)
        self._weights = {queue: weights.get(queue, 1) for queue in queues} if weighted else None
        self._served = dict.fromkeys(queues, 0.0)
        self.max_batch = _WEIGHTED_BATCH if weighted else None
        ranks = find_ranks(queues, sharing)
        last_places = {rank: place for place, rank in enumerate(ranks.values())}
        self._last_place = {queue: last_places[rank] for queue, rank in ranks.items()}

    def note_claim(self, queue: str, tasks: int) -> None:
        if not self._weights:
            self.order.remove(queue)
            self.order.insert(self._last_place[queue], queue)
            return
        # The queues ahead of it had nothing to give. They do not save up their share.
        for skipped in self.order[: self.order.index(queue)]:
            self._served[skipped] = self._served[queue]
        self._served[queue] += tasks / self._weights[queue]
        self.order.sort(key=self._served.__getitem__)
