"""Finds the items that make a batch handler raise, by halves, so that only those are charged.

When the fault is no item's, as when a database is down, halving would end in a call for each. So if
the whole and both its halves fail, a few items from all over are tried alone. If no call at all has
succeeded by then, the search ends and every item is charged. An error that is never retried rules
that shortcut out, since a good item would get no second chance.
"""

from collections import deque
from collections.abc import Sequence

_CALLS_BEFORE_PROBES = 3
_PROBES = 5

Part = Sequence[int]


class Search:
    """The caller takes `next_part`, makes the call, and then says how it went."""

    def __init__(self, items: Part) -> None:
        self._parts = deque([items] if items else [])
        self._failures = 0
        self._goes_to_the_end = False

    @property
    def rest(self) -> list[int]:
        """The items that have no outcome yet, apart from those in a call."""
        return sorted(item for part in self._parts for item in part)

    def next_part(self) -> Part | None:
        return self._parts.popleft() if self._parts else None

    def go_to_the_end(self) -> None:
        """From now on, charge an item only when it has failed alone."""
        self._goes_to_the_end = True

    def note_failure(self, part: Part) -> Part:
        """Returns the items to charge with that error."""
        charged = part if len(part) == 1 else []
        if not charged:
            self._parts.extend((part[: len(part) // 2], part[len(part) // 2 :]))
        self._failures += 1
        if self._goes_to_the_end or self._failures < _CALLS_BEFORE_PROBES:
            return charged
        if self._failures == _CALLS_BEFORE_PROBES:
            self._put_probes_first()
        elif self._failures == _CALLS_BEFORE_PROBES + _PROBES:
            return [*charged, *self.give_up()]
        return charged

    def give_up(self) -> Part:
        """End the search. Returns `rest`."""
        rest = self.rest
        self._parts.clear()
        return rest

    def _put_probes_first(self) -> None:
        rest = self.rest
        spread = ((2 * number + 1) * len(rest) // (2 * _PROBES) for number in range(_PROBES))
        probes = sorted({rest[place] for place in spread}) if rest else []
        others = ([item for item in part if item not in probes] for part in self._parts)
        self._parts = deque([*([item] for item in probes), *filter(None, others)])
