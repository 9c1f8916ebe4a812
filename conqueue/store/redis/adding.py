"""Writes new tasks."""

import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

from conqueue.lib.exceptions import StoreError
from conqueue.lib.layout import MAX_PLAIN_BYTES, shard_in_id
from conqueue.lib.options import Options
from conqueue.store.redis import dependencies, own_ids
from conqueue.store.redis.connection.errors import Full, LostReply, Refusal
from conqueue.store.redis.connection.link import REPLICA_WAIT_MS
from conqueue.store.redis.connection.pool import ClientLink, Pool

# What one script takes at most, so that Redis is never held for long.
_PLAIN_CHUNK, _OWN_HASH_CHUNK, _CHUNK_BYTES = 1000, 250, 1024 * 1024
_OVERTIME_SECONDS = 2

Chunk = Sequence[bytes]


def add(
    pool: Pool,
    queue: str,
    kind: int,
    payloads: Chunk,
    options: Options | None,
    ids: Sequence[str] = (),
) -> tuple[list[str], list[bool], int | None]:
    """Store the payloads in order. Returns their ids, whether each is new, and any stored time.

    New tasks get `ids`, if `choose_ids` has given any. A StoreError says how far it came.
    """
    link = pool.take()
    addition = _Addition(link, queue, chr(kind), options, ids)
    try:
        addition.write(payloads)
    except StoreError as error:
        unsure = addition.ids if isinstance(error, LostReply) else []
        raise StoreError(str(error), added=addition.added, unsure=unsure) from None
    finally:
        pool.give_back(link)
    return addition.added, addition.are_new, addition.added_ms


def choose_ids(pool: Pool, count: int, options: Options | None) -> list[str]:
    """Ids for an add that is still to come. It asks Redis nothing.

    An id names a shard. If that one must be passed over, the task keeps its id in another, where
    it is found all the same: see queries.shards_for.
    """
    if options and options.task_id:
        return [options.task_id]
    home, ids = options and options.home, []
    with pool.link() as link:
        for start in range(0, count, _PLAIN_CHUNK):
            shard = link.topology.shard_of(home) if home else _next_shard_in_reach(link)
            ids += link.ids[shard].take(min(_PLAIN_CHUNK, count - start))
    return ids


def _next_shard_in_reach(link: ClientLink) -> int:
    turns = (link.next_shard() for _ in link.ids)
    return next((shard for shard in turns if shard not in link.topology.away), 0)


class _Addition:
    __slots__ = (
        "_backwards",
        "_chosen",
        "_kind",
        "_link",
        "_options",
        "_parents",
        "_queue",
        "added",
        "added_ms",
        "are_new",
        "ids",
    )

    def __init__(
        self, link: ClientLink, queue: str, kind: str, options: Options | None, ids: Sequence[str]
    ) -> None:
        self.added: list[str] = []
        self.are_new: list[bool] = []
        self.added_ms: int | None = None
        self._chosen = ids
        self.ids: list[str] = []  # of the chunk that is being written
        self._link = link
        self._queue = queue
        self._kind = kind
        self._options = options
        self._parents = b""
        self._backwards = options and options.fields.get("at_front")

    def write(self, payloads: Chunk) -> None:
        options, topology = self._options, self._link.topology
        lone = not options and len(payloads) == 1 and len(topology.bases) == 1
        if lone:  # the commonest add skips the chunking
            return self._write_chunk(0, payloads, len(payloads[0]) <= MAX_PLAIN_BYTES)
        if options and options.task_id and len(topology.bases) > 1:
            self.ids = [options.task_id]
            shard = topology.shard_of(options.home or options.task_id)
            with own_ids.reserved(self._link, options.task_id, shard) as is_free:
                if is_free:
                    self._write_chunks(payloads)
                else:
                    self.added, self.are_new = self.ids, [False]
            return None
        return self._write_chunks(payloads)

    def _write_chunks(self, payloads: Chunk) -> None:
        options, topology = self._options, self._link.topology
        if options and options.parents:
            self.ids = []
            self._parents = dependencies.expect(self._link, options.parents)
        home = options and options.home
        chunks: Iterable[tuple[Chunk, bool]]
        chunks = _chunks(payloads, plain=not options, overhead=len(self._parents))
        for chunk, plain in reversed(list(chunks)) if self._backwards else chunks:
            if len(topology.bases) == 1:
                self._write_chunk(0, chunk, plain)
            elif home:
                self._write_chunk(topology.shard_of(home), chunk, plain)
            else:
                self._write_anywhere(chunk, plain)

    def _write_anywhere(self, chunk: Chunk, plain: bool) -> None:
        """Shards take turns, and one that is down, full or moving is passed over."""
        link, away = self._link, self._link.topology.away
        full: set[int] = set()
        down: set[int] = set()
        patience, deadline = link.patience, time.monotonic() + link.patience
        named = shard_in_id(self._chosen_for(chunk)[0]) if self._chosen else None
        link.patience = 0
        try:
            while True:
                shard, named = link.next_shard() if named is None else named, None
                try:
                    return self._write_chunk(shard, chunk, plain)
                except (LostReply, Refusal):
                    raise
                except StoreError as error:
                    (full if isinstance(error, Full) else down).add(shard)
                    # One silent node can use up the time, and the others still get a try. Once
                    # a call has waited in vain, each shard gets only one.
                    late = time.monotonic() - deadline
                    given_up = full | down if away or late > 0 else full
                    if len(given_up) == len(link.ids) or late > _OVERTIME_SECONDS:
                        away.update(down - full)
                        raise
                    time.sleep(0 if away or full else 0.002)
        finally:
            link.patience = patience

    def _write_chunk(self, shard: int, chunk: Chunk, plain: bool) -> None:
        link, options = self._link, self._options
        if self._chosen:
            ids = self._chosen_for(chunk)
        elif options and options.task_id:
            ids = [options.task_id]
        else:
            ids = link.ids[shard].take(len(chunk))
        self.ids = ids
        if plain:
            are_new = [True] * len(ids)
            head = (link.name, link.next_call(), self._queue, self._kind, "\x01" + "\x01".join(ids))
            link.run(shard, "add_plain", *head, *chunk, wait_ms=REPLICA_WAIT_MS)
        else:
            inputs = {"queue": self._queue, "kind": self._kind, "ids": ids}
            inputs.update(options.fields if options else {})
            ids, are_new, now = link.run_once(
                shard, "add", self._parents, *chunk, wait_ms=REPLICA_WAIT_MS, **inputs
            )
            self.added_ms = int(now)
        at = 0 if self._backwards else len(self.added)
        self.added[at:at] = ids
        self.are_new[at:at] = are_new
        if options and options.parents:
            with suppress(StoreError):  # the tasks are stored, and any worker can do the rest
                dependencies.run_chores(link, shard, len(options.parents) * len(ids))

    def _chosen_for(self, chunk: Chunk) -> list[str]:
        done = len(self.added)
        start = len(self._chosen) - done - len(chunk) if self._backwards else done
        return list(self._chosen[start : start + len(chunk)])


def _chunks(payloads: Chunk, *, plain: bool, overhead: int) -> Iterator[tuple[Chunk, bool]]:
    """Runs of payloads for one script each, and whether they can be stored as plain tasks."""
    limit = MAX_PLAIN_BYTES if plain else -1
    for start in range(0, len(payloads), _PLAIN_CHUNK):
        block = payloads[start : start + _PLAIN_CHUNK]
        sizes = list(map(len, block))
        if max(sizes) <= limit and sum(sizes) <= _CHUNK_BYTES:
            yield block, True
            continue
        run: list[bytes] = []
        size, small = 0, True
        for payload in block:
            full = size > _CHUNK_BYTES or len(run) == _OWN_HASH_CHUNK
            if run and (full or small != (len(payload) <= limit)):
                yield run, small
                run, size = [], 0
            run.append(payload)
            size, small = size + len(payload) + overhead, len(payload) <= limit
        yield run, small
