"""Watches the leases directly in the store, so it needs no word from the workers."""

import threading
import time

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
        wait_until(self._store.has_leases, timeout=60)
        while not self._done.wait(_LOOK_SECONDS):
            for shard in range(self._store.shards):
                self._look(shard)

    def stop(self):
        self._done.set()

    def _look(self, shard):
        asked_at = time.time()  # the store is on this machine, so this is its clock too
        if (ends := self._store.read_leases(shard)) is None:
            return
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
