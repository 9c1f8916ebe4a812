"""The harm that is aimed at the outbox. The saboteur makes it a part of each spell."""

import itertools
import threading
import time
from contextlib import contextmanager

from tests.chaos.evidence import Fault, Kind
from tests.chaos.outbox.handlers import RESULT_TTL_SECONDS
from tests.chaos.outbox.shops import SHOPS
from tests.chaos.outbox.traps import HAS_ADDED, HAS_READ

OUTBOX_FAULTS = ("kill-shop", "kill-relay", "freeze-relay", "restart-postgres", "outlast-results")

# In a long freeze another relay takes the lead (2 s), adds and deletes the rows, and forgets them
# (15 s at most). It comes in a spell with no outage, which could keep that from happening.
_SHORT_FREEZE_SECONDS, _LONG_FREEZE_SECONDS = 4, 22
_LEAD_SECONDS = 2.5  # after which a relay that is held has lost the lead to another
_RUN_SECONDS = 0.5  # in which tasks that were just added mostly end
_TRIES = 20


class OutboxFaults:
    def __init__(self, database, shops, traps):
        self._database, self._shops, self._traps = database, shops, traps
        self._restarting = threading.Lock()
        self._kill_moments = itertools.cycle([HAS_ADDED, HAS_ADDED, HAS_READ])

    def plan(self, saboteur, sometime, *, with_outages):
        """As the saboteur's own plan."""
        for place in range(SHOPS):
            yield "kill-shop", sometime(), self._kill_shop, saboteur, place
        seconds = _SHORT_FREEZE_SECONDS if with_outages else _LONG_FREEZE_SECONDS
        yield "freeze-relay", 0, self._freeze_relay, saboteur, seconds
        yield "kill-relay", sometime(0.5), self._kill_relay, saboteur, next(self._kill_moments)
        if with_outages:
            yield "restart-postgres", sometime(), self._restart_postgres, saboteur, False
            yield "restart-postgres", sometime(0.5), self._crash_postgres, saboteur
            yield "outlast-results", sometime(0.5), self._outlast_results, saboteur

    def _kill_shop(self, saboteur, place, chance):
        with saboteur.happening(Fault(Kind.SHOP_KILLED)):
            self._shops.replace(place)

    def _kill_relay(self, saboteur, moment, chance):
        self._harm_a_relay(saboteur, moment, lambda place: saboteur.kill_worker(place, chance))

    def _freeze_relay(self, saboteur, seconds, chance):
        self._harm_a_relay(
            saboteur, HAS_READ, lambda place: saboteur.freeze(place, seconds, chance)
        )

    def _restart_postgres(self, saboteur, immediate, chance):
        kind = Kind.POSTGRES_CRASHED if immediate else Kind.POSTGRES_RESTARTED
        with self._restarting, saboteur.happening(Fault(kind)):
            self._database.stop(immediate=immediate)
            time.sleep(2 * RESULT_TTL_SECONDS)
            self._database.start()

    def _crash_postgres(self, saboteur, chance):
        with self._holding(saboteur, HAS_ADDED):
            self._restart_postgres(saboteur, True, chance)

    def _outlast_results(self, saboteur, chance):
        """The rows are still there when the store is back, and their tasks' results are gone."""
        with self._holding(saboteur, HAS_ADDED):
            time.sleep(_RUN_SECONDS)
            saboteur.take_the_store_away(3 * RESULT_TTL_SECONDS, chance)

    def _harm_a_relay(self, saboteur, moment, harm):
        """A worker that is in another fault is let go, once the lead has passed on."""
        for _ in range(_TRIES):
            with self._holding(saboteur, moment) as name:
                if not name:
                    return
                with saboteur.place_if_free(name, _LEAD_SECONDS) as place:
                    if place:
                        harm(place)
                        return

    @contextmanager
    def _holding(self, saboteur, moment):
        with self._traps.holding(moment) as name:
            if name:
                with saboteur.happening(Fault(Kind.RELAY_HELD, worker=name, detail=moment)):
                    yield name
            else:
                saboteur.problems.append(f"no relay came to the moment with {moment}")
                yield None
