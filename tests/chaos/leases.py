"""Watches the leases directly on Redis, so it needs no word from the workers."""

import threading
import time
from contextlib import suppress

import redis

from tests.support.waiting import wait_until

_LOOK_SECONDS = 0.25
# After a longer gap, a lease that has changed since the last look may have done so in time.
_TRUSTED_GAP_SECONDS = 1


class LeaseWatch:
    """`lost` has the name, shard and time of each lease that ran out."""

    def __init__(self, store):
        self.lost = []
        self._store = store
        self._pids = set()
        self._looks = {}  # by shard: when, and each lease's end
        self._reported = set()
        self._done = threading.Event()

    def has_seen(self, pid):
        return pid in self._pids

    def run(self):
        """Until `stop`."""
        wait_until(lambda: len(self._store.find_lease_keys()) == self._store.shards, timeout=60)
        keys = self._store.find_lease_keys()
        while not self._done.wait(_LOOK_SECONDS):
            for shard, key in keys.items():
                with suppress(redis.RedisError):
                    self._look(shard, key)

    def stop(self):
        self._done.set()

    def _look(self, shard, key):
        asked_at = time.time()  # Redis is on this machine, so this is its clock too
        reply = self._store.primary_of(shard).call("ZRANGE", key, 0, -1, "WITHSCORES")
        names, ends_ms = reply[::2], reply[1::2]
        ends = {name.decode(): float(ms) / 1000 for name, ms in zip(names, ends_ms, strict=True)}
        self._pids |= {supervisor_pid(name) for name in ends}

        # A lease can run out, be reaped and be taken again, all between two looks.
        looked_at, earlier = self._looks.get(shard, (0, {}))
        recent = earlier if asked_at - looked_at < _TRUSTED_GAP_SECONDS else {}
        self._looks[shard] = (asked_at, ends)
        for name, end in [*ends.items(), *recent.items()]:
            if end < asked_at and (name, shard, end) not in self._reported:
                self._reported.add((name, shard, end))
                self.lost.append((name, shard, end - time.time() + time.monotonic()))


def supervisor_pid(lease):
    """A lease's name starts with its worker's id, HOST:PID:RANDOM."""
    return int(lease.split(":")[1])
