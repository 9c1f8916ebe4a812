"""The order in which a child tries its queues."""

from collections.abc import Mapping, Sequence

# Shares are only as fine as the batches that make them up.
_WEIGHTED_BATCH = 50


class Priority:
    """By order of registration or, if any queue has a weight, by who is furthest behind."""

    def __init__(self, queues: Sequence[str], weights: Mapping[str, float]) -> None:
        self.order = list(queues)
        weighted = any(queue in weights for queue in queues)
        self._weights = {queue: weights.get(queue, 1) for queue in queues} if weighted else None
        self._served = dict.fromkeys(queues, 0.0)
        self.max_batch = _WEIGHTED_BATCH if weighted else None

    def note_claim(self, queue: str, tasks: int) -> None:
        if not self._weights:
            return
        # The queues ahead of it had nothing to give. They do not save up their share.
        for skipped in self.order[: self.order.index(queue)]:
            self._served[skipped] = self._served[queue]
        self._served[queue] += tasks / self._weights[queue]
        self.order.sort(key=self._served.__getitem__)
