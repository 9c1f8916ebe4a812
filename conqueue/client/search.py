"""A search for text among tasks, which reads them from the store in bounded steps."""

from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, NoReturn

from conqueue.client.task import Backend, Task
from conqueue.lib import codec, phrasing, values
from conqueue.lib.exceptions import ConfigError, PayloadError
from conqueue.lib.matching import Phrase
from conqueue.lib.payloads import CALL, RAW, read_raw
from conqueue.lib.records import FINISHED, Status
from conqueue.lib.text import without_passwords
from conqueue.store.contract import Glance, Scanned

# The order of a task's life, so that one that moves on during a search is still met.
_ORDER: tuple[Status, ...] = ("waiting", "scheduled", "queued", "running", "failed", *FINISHED)
_ENDED_AT_ONCE = 1000


class Found(NamedTuple):
    queue: str
    status: Status
    glance: Glance

    @property
    def id(self) -> str:
        return self.glance.id

    def texts(self) -> Iterator[tuple[str, str]]:
        """What a search looks through, each with its name. The quickest to make comes first."""
        _, kind, payload, function, key, meta, error = self.glance
        if error:
            yield "error", without_passwords(error)
        if key:
            yield "key", key
        if payload or function:
            yield "payload", phrasing.of_payload(kind, payload) if payload else f"{function}(…)"
        if meta:
            yield "meta", phrasing.of_json(meta)


class Search:
    """Iterate over it for the tasks that match. It reads no further than you ask.

    `looked_at` counts the tasks that it has read. To go on elsewhere after a `step`, pass `next`
    as `after` to a search for the same thing. It is None once the search has looked everywhere.
    """

    def __init__(
        self,
        backend: Backend,
        queues: Sequence[str],
        text: str,
        status: Status | None,
        type: str | None,
        after: str | None,
    ) -> None:
        if type is not None and not (isinstance(type, str) and type):
            values.refuse("type", type, "the name of a function or job")
        self.phrase, self.looked_at = Phrase(text), 0
        self._backend, self._type = backend, type
        statuses = _ORDER if status is None else [values.choice("status", status, *_ORDER)]
        self._places = deque(
            (index, queue, one) for index, one in enumerate(statuses) for queue in sorted(queues)
        )
        self._cursor: str | None = None
        self._seen: set[str] = set()
        self._unread: deque[Found] = deque()
        if after is not None:
            self._go_to(after)

    @property
    def next(self) -> str | None:
        if not self._places:
            return None
        index, queue, _ = self._places[0]
        return f"{index} {queue} {self._cursor or ''}".encode().hex()

    def step(self) -> list[Found]:
        """Read up to 1,000 tasks, and give those that match and are new to this search."""
        if not self._places:
            return []
        _, queue, status = self._places[0]
        glances, self._cursor = self._scan(queue, status)
        if self._cursor is None:
            self._places.popleft()
        self.looked_at += len(glances)
        matches = []
        for glance in filter(self._may_match, glances):
            if glance.id not in self._seen and self._matches(found := Found(queue, status, glance)):
                self._seen.add(glance.id)
                matches.append(found)
        return matches

    def __iter__(self) -> "Search":
        return self

    def __next__(self) -> Task[Any]:
        while not self._unread:
            if not self._places:
                raise StopIteration
            self._unread += self.step()
        return Task(self._unread.popleft().id, self._backend)

    def _scan(self, queue: str, status: Status) -> Scanned:
        store = self._backend.store
        try:
            if status in FINISHED:
                return store.scan_ended(queue, status, self._cursor, _ENDED_AT_ONCE)
            return store.scan(queue, status, self._cursor)
        except ValueError:
            if self._cursor is None:
                raise
            _refuse_after()

    def _go_to(self, after: str) -> None:
        try:
            index, queue, cursor = bytes.fromhex(after).decode().split(" ", 2)
            place = int(index), queue
        except (ValueError, TypeError):
            _refuse_after()
        while self._places and self._places[0][:2] < place:
            self._places.popleft()
        if self._places and self._places[0][:2] == place:
            self._cursor = cursor or None

    def _may_match(self, glance: Glance) -> bool:
        _, _, payload, function, key, meta, error = glance
        stored = f"{payload.decode(errors='replace')} {function} {key} {meta} {error}"
        return self.phrase.may_be_in(stored)

    def _matches(self, found: Found) -> bool:
        if self._type and _type_of(found.glance) != self._type:
            return False
        return not self.phrase.text or any(self.phrase.is_in(text) for _, text in found.texts())


def _type_of(glance: Glance) -> str | None:
    if glance.kind == CALL and glance.payload:
        return str(codec.decode(glance.payload)["type"])
    if glance.kind == RAW and glance.payload:
        with suppress(PayloadError):
            kind, data = read_raw(glance.payload, len(glance.payload))
            return data["type"] if kind == CALL else None
    return glance.type or None


def _refuse_after() -> NoReturn:
    raise ConfigError("`after` must be the `next` of a search for the same thing.") from None
