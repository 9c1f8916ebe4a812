"""Which shard a child goes to next."""

from collections import Counter

import pytest

from conqueue.store.redis import shards


@pytest.mark.parametrize("task_seconds", [0.001, 1])
def test_queues_that_take_turns_each_get_to_all_of_their_shards(monkeypatch, task_seconds):
    known = shards.Shards(4, [])
    for shard, name in zip(known.all, "abbb", strict=True):
        shard.promising.add(name)
    visits = Counter()
    for turn in range(600):
        monkeypatch.setattr(shards.time, "monotonic", lambda turn=turn: 1 + turn * task_seconds)
        shard, _ = known.next_visit("ab" if turn % 2 else "ba")
        visits[shard.number] += 1
    assert visits == {0: 300, 1: 100, 2: 100, 3: 100}
