"""Renews a worker's leases when its upkeep is late, on a thread and connections of its own.

So a lease never waits for an errand, a timer or a schedule. The keeper creates and ends them.
"""

import threading
import time
from collections.abc import Callable, Iterable

from conqueue.lib import values
from conqueue.store.redis import upkeep
from conqueue.store.redis.connection.link import Link
from conqueue.store.redis.connection.topology import Topology
from conqueue.worker.supervisor.troubles import Troubles

_LATE_SECONDS = 1.0


class Renewer:
    def __init__(
        self,
        topology: Topology,
        worker: str,
        leases: Callable[[], Iterable[str]],
        troubles: Troubles,
        timeout: float,
    ) -> None:
        self.connecting = threading.Lock()
        self.fatal_error: Exception | None = None
        self._worker = worker
        self._leases = leases
        self._troubles = troubles
        self._lease_seconds = topology.settings.lease_seconds
        self._link = Link(
            topology, timeout=timeout, patience=0, connecting=self.connecting, insists=True
        )
        self._renewed_at = [time.monotonic()] * len(topology.bases)
        self._closed = threading.Event()
        threading.Thread(target=self._run, name="conqueue-leases", daemon=True).start()

    def note_renewal(self, shard: int, started: float) -> None:
        self._renewed_at[shard] = started

    def close(self) -> None:
        self._closed.set()

    def _run(self) -> None:
        lease_ms = values.milliseconds(self._lease_seconds)
        allowed = min(_LATE_SECONDS, self._lease_seconds * 0.3)
        try:
            while not self._closed.wait(allowed / 4):
                now = time.monotonic()
                late = [shard for shard, at in enumerate(self._renewed_at) if now > at + allowed]
                leases = self._leases() if late else ()
                errors = upkeep.renew(self._link, late, self._worker, leases, lease_ms)
                for shard in set(late) - errors.keys():
                    self.note_renewal(shard, now)
                self._troubles.note("renewal", next(iter(errors.values()), None))
        except Exception as error:
            self.fatal_error = error
        finally:
            self._link.close()
