"""Renews a worker's leases, on a thread and connections that do nothing else.

So a lease never waits for an errand, a timer, a log or a fork. The keeper creates and ends them.
"""

import threading
from collections.abc import Callable, Iterable

from conqueue.lib import values
from conqueue.store import upkeep
from conqueue.store.link import Link
from conqueue.store.topology import Topology
from conqueue.worker.troubles import Troubles

_SECONDS = 1.0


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
        self._closed = threading.Event()
        threading.Thread(target=self._run, name="conqueue-leases", daemon=True).start()

    def close(self) -> None:
        self._closed.set()

    def _run(self) -> None:
        lease_ms = values.milliseconds(self._lease_seconds)
        usual = seconds = min(_SECONDS, self._lease_seconds / 5)
        try:
            while not self._closed.wait(seconds):
                errors = upkeep.renew(self._link, self._worker, self._leases(), lease_ms)
                self._troubles.note("renewal", errors[0] if errors else None)
                seconds = usual / 4 if errors else usual
        except Exception as error:
            self.fatal_error = error
        finally:
            self._link.close()
