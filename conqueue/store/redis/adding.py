"""Writes new tasks, on the thread of whoever adds them.

An add is cut into chunks, each for one script in one shard. Small tasks whose options only workers
read go to add_records.lua, which takes a chunk with three commands. The rest go to add.lua.
If the tasks have options of their own, they are first sorted by shard, a block at a time.
"""

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from typing import Any, TypeVar

from msgspec.structs import replace

from conqueue.lib.codec import dump
from conqueue.lib.exceptions import StoreError, group_refusal
from conqueue.lib.options import Options
from conqueue.store.contract import Added, Full, LostReply, Refusal
from conqueue.store.redis import dependencies, messages, own_ids
from conqueue.store.redis.connection.link import REPLICA_WAIT_MS
from conqueue.store.redis.connection.pool import ClientLink, Links
from conqueue.store.redis.connection.topology import Topology
from conqueue.store.redis.layout import MAX_RECORD_BYTES, shard_in_id
from conqueue.store.redis.locating import likely_shard

# What one script takes at most, so that Redis is never held for long.
_SIMPLE_CHUNK, _OTHER_CHUNK, _CHUNK_BYTES = 1000, 250, 1024 * 1024
_OVERTIME_SECONDS = 2
_FOR_WORKERS = frozenset({"options", "meta", "keep_payload"})

Chunk = Sequence[bytes]
T = TypeVar("T")


def add(
    links: Links,
    queue: str,
    kind: int,
    payloads: Chunk,
    options: Options | None,
    ids: Sequence[str] = (),
) -> Added:
    if options and options.each:
        return _add_each(links, queue, chr(kind), payloads, options, ids)
    link, addition = links.take(), None
    try:
        # The commonest add of all skips the chunking.
        if (
            len(payloads) == 1 == len(link.ids)
            and not (options or ids)
            and len(payloads[0]) <= MAX_RECORD_BYTES
        ):
            ids = link.ids[0].take(1)
            return Added(ids, [True], _add_records(link, 0, queue, chr(kind), ids, payloads))
        addition = _Addition(link, queue, chr(kind), options, ids)
        addition.write(payloads)
        return Added(addition.added, addition.are_new, addition.added_ms)
    except StoreError as error:
        added, latest = (addition.added, addition.ids) if addition else ([], list(ids))
        raise StoreError(
            str(error), added=added, unsure=latest if isinstance(error, LostReply) else []
        ) from None
    finally:
        links.give_back(link)


def new_ids(links: Links, count: int, options: Options | None) -> list[str]:
    """If the shard that an id names is passed over, the task keeps that id in another."""
    if options and options.task_id:
        return [options.task_id]
    home, ids = home_shard(links.topology, options), list[str]()
    priority = options.fields.get("priority") if options else None
    with links.link() as link:
        for start in range(0, count, _SIMPLE_CHUNK):
            shard = _next_shard_in_reach(link) if home is None else home
            stop = min(start + _SIMPLE_CHUNK, count)
            if options and options.each:
                ids += (_new_id(link, options.of(index), shard) for index in range(start, stop))
            else:
                ids += link.ids[shard].at(priority).take(stop - start)
    return ids


def home_shard(topology: Topology, options: Options | None) -> int | None:
    """Where a task must go, if its options decide that."""
    if not options:
        return None
    if label := options.fields.get("key") or options.fields.get("unique") or options.task_id:
        return topology.shard_of(label)
    if group := options.fields.get("member_of"):
        return likely_shard(topology, group)
    return topology.shard_of(options.gathers) if options.gathers else None


def counting_shard(topology: Topology, options: Options, shard: int) -> int:
    """A task for that shard goes to its group's first, if it has a group."""
    group = options.fields.get("member_of")
    return likely_shard(topology, group) if group else shard


def _new_id(link: ClientLink, options: Options, anywhere: int) -> str:
    if options.task_id:
        return options.task_id
    home = home_shard(link.topology, options)
    return (
        link.ids[anywhere if home is None else home].at(options.fields.get("priority")).take(1)[0]
    )


def _add_each(
    links: Links, queue: str, kind: str, payloads: Chunk, options: Options, ids: Sequence[str]
) -> Added:
    """A block that fails may be stored in some shards and not in others, so all of it is unsure."""
    ids = ids or new_ids(links, len(payloads), options)
    size = _OTHER_CHUNK if len(links.shards) == 1 else _SIMPLE_CHUNK
    step = -1 if options.goes_backwards else 1
    done: dict[int, tuple[str, bool]] = {}
    added_ms = 0
    with links.link() as link:
        for start in range(0, len(payloads), size)[::step]:
            block = _Block(link, queue, kind, options)
            indexes = range(start, min(start + size, len(payloads)))
            try:
                block.write(indexes, payloads, ids)
            except StoreError as error:
                is_unsure = block.has_written or isinstance(error, LostReply)
                raise StoreError(
                    str(error),
                    added=[done[index][0] for index in sorted(done)],
                    unsure=[ids[index] for index in indexes] if is_unsure else [],
                ) from None
            done |= block.done
            added_ms = block.added_ms or added_ms
    in_order = [done[index] for index in range(len(payloads))]
    return Added([one[0] for one in in_order], [one[1] for one in in_order], added_ms)


class _Block:
    """Some of the tasks of an add, if each has options of its own."""

    def __init__(self, link: ClientLink, queue: str, kind: str, options: Options) -> None:
        self.done: dict[int, tuple[str, bool]] = {}  # by index: the id, and whether it is new
        self.added_ms = 0
        self.has_written = False
        self._link, self._queue, self._kind, self._options = link, queue, kind, options

    def write(self, indexes: Sequence[int], payloads: Chunk, ids: Sequence[str]) -> None:
        options, topology = self._options, self._link.topology
        if len(topology.bases) == 1:
            return self._write_to(0, indexes, payloads, ids)
        homes = {index: home_shard(topology, options.of(index)) for index in indexes}
        firsts = {ids[i]: i for i in reversed(indexes) if options.each[i].task_id}
        by_home: dict[int | None, list[int]] = defaultdict(list)
        with ExitStack() as stack:
            wanted = {task_id: homes[index] or 0 for task_id, index in firsts.items()}
            stored = stack.enter_context(own_ids.reserved(self._link, wanted)) if wanted else set()
            for index, home in homes.items():
                if ids[index] in stored or firsts.get(ids[index], index) != index:
                    self.done[index] = ids[index], False
                else:
                    by_home[home].append(index)
            for home, own in by_home.items():
                self._write_to(home, own, payloads, ids)
        return None

    def _write_to(
        self, home: int | None, indexes: Sequence[int], payloads: Chunk, ids: Sequence[str]
    ) -> None:
        options = replace(self._options, each=[self._options.each[index] for index in indexes])
        addition = _Addition(
            self._link, self._queue, self._kind, options, [ids[i] for i in indexes]
        )
        try:
            addition.write_chunks([payloads[index] for index in indexes], home)
        finally:
            self.has_written |= bool(addition.added)
        self.done.update(
            zip(indexes, zip(addition.added, addition.are_new, strict=True), strict=True)
        )
        self.added_ms = addition.added_ms


def _next_shard_in_reach(link: ClientLink) -> int:
    turns = (link.next_shard() for _ in link.ids)
    return next((shard for shard in turns if shard not in link.topology.away), 0)


class _Addition:
    def __init__(
        self, link: ClientLink, queue: str, kind: str, options: Options | None, ids: Sequence[str]
    ) -> None:
        self.added: list[str] = []
        self.are_new: list[bool] = []
        self.added_ms = 0
        self._chosen = ids
        self.ids: list[str] = []  # of the chunk that is being written
        self._link = link
        self._queue = queue
        self._kind = kind
        self._options = options
        self._parents = b""
        self._backwards = options and options.goes_backwards
        self._notes = _notes_for(options) if options else b""
        self._record_room = -1 if self._notes is None else MAX_RECORD_BYTES - len(self._notes)

    def write(self, payloads: Chunk) -> None:
        options, topology = self._options, self._link.topology
        if len(payloads) == 1 == len(topology.bases) and not (options and options.parents):
            return self._write_chunk(0, payloads, len(payloads[0]) <= self._record_room)
        home = home_shard(topology, options)
        if options and options.task_id and len(topology.bases) > 1:
            self.ids = [options.task_id]
            with own_ids.reserved(self._link, {options.task_id: home or 0}) as stored:
                if stored:
                    self.added, self.are_new = self.ids, [False]
                else:
                    self.write_chunks(payloads, home)
            return None
        return self.write_chunks(payloads, home)

    def write_chunks(self, payloads: Chunk, home: int | None) -> None:
        options, topology = self._options, self._link.topology
        if options and options.parents:
            self.ids = []
            self._parents = dependencies.expect(self._link, options.parents)
        chunks: Iterable[tuple[Chunk, bool]]
        chunks = _chunks(payloads, self._record_room, len(self._parents) + _bytes_of(options))
        for chunk, is_simple in reversed(list(chunks)) if self._backwards else chunks:
            if len(topology.bases) == 1:
                self._write_chunk(0, chunk, is_simple)
            elif home is not None:
                self._write_chunk(home, chunk, is_simple)
            else:
                self._write_anywhere(chunk, is_simple)

    def _write_anywhere(self, chunk: Chunk, is_simple: bool) -> None:
        """Shards take turns, and one that is down, full or moving is passed over."""
        link, away = self._link, self._link.topology.away
        full: set[int] = set()
        down: set[int] = set()
        patience, deadline = link.patience, time.monotonic() + link.patience
        named = shard_in_id(self._part_for(chunk, self._chosen)[0]) if self._chosen else None
        link.patience = 0
        try:
            while True:
                shard, named = link.next_shard() if named is None else named, None
                try:
                    return self._write_chunk(shard, chunk, is_simple)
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

    def _write_chunk(self, shard: int, chunk: Chunk, is_simple: bool) -> None:
        link, options = self._link, self._options
        if self._chosen:
            ids = self._part_for(chunk, self._chosen)
        elif options and options.task_id:
            ids = [options.task_id]
        else:
            ids = (
                link.ids[shard]
                .at(options.fields.get("priority") if options else None)
                .take(len(chunk))
            )
        self.ids = ids
        if is_simple and (not self._notes or shard in link.topology.upgraded):
            are_new = [True] * len(ids)
            chunk = [one + self._notes for one in chunk] if self._notes else chunk
            now = _add_records(link, shard, self._queue, self._kind, ids, chunk)
        else:
            ids, are_new, now = self._run_add(shard, ids, chunk)
        self.added_ms = int(now)
        at = 0 if self._backwards else len(self.added)
        self.added[at:at] = ids
        self.are_new[at:at] = are_new
        if options and options.parents:
            with suppress(StoreError):  # the tasks are stored, and any worker can do the rest
                messages.run_deferred(link, shard, len(options.parents) * len(ids))

    def _run_add(self, shard: int, ids: list[str], chunk: Chunk) -> Any:
        link, options = self._link, self._options or Options()
        inputs = {"queue": self._queue, "kind": self._kind, "ids": ids, **options.fields}
        if options.each:
            inputs["each"] = [own.fields for own in self._part_for(chunk, options.each)]
        if group := options.fields.get("member_of"):
            inputs["target"] = str(shard)
        first = counting_shard(link.topology, options, shard)
        reply = link.run_once(
            first, "add", self._parents, *chunk, wait_ms=REPLICA_WAIT_MS, **inputs
        )
        if group and isinstance(reply, str):
            raise group_refusal(group, reply)
        if first != shard:
            with suppress(StoreError):  # the tasks are stored, and any worker can carry them
                messages.hurry(link, first, shard)
        return reply

    def _part_for(self, chunk: Chunk, of_all: Sequence[T]) -> list[T]:
        done = len(self.added)
        start = len(of_all) - done - len(chunk) if self._backwards else done
        return list(of_all[start : start + len(chunk)])


def _add_records(
    link: ClientLink, shard: int, queue: str, kind: str, ids: list[str], chunk: Chunk
) -> int:
    head = (link.name, link.next_call(), queue, kind, "\1" + "\1".join(ids))
    return int(link.run(shard, "add_records", *head, *chunk, wait_ms=REPLICA_WAIT_MS))


def _notes_for(options: Options) -> bytes | None:
    """What follows each payload, or None if Redis must act on an option."""
    if options.each or not _FOR_WORKERS.issuperset(options.fields):
        return None
    if not options.fields:
        return b""
    return b"\t" + dump({name: "1" if one is True else one for name, one in options.fields.items()})


def _bytes_of(options: Options | None) -> int:
    return len(options.fields.get("meta", "")) if options else 0


def _chunks(payloads: Chunk, limit: int, overhead: int) -> Iterator[tuple[Chunk, bool]]:
    """Runs of payloads for one script each, and whether they are all within the limit."""
    for start in range(0, len(payloads), _SIMPLE_CHUNK):
        block = payloads[start : start + _SIMPLE_CHUNK]
        sizes = list(map(len, block))
        if max(sizes) <= limit and sum(sizes) + overhead * len(sizes) <= _CHUNK_BYTES:
            yield block, True
            continue
        run: list[bytes] = []
        size, small = 0, True
        for payload in block:
            full = size > _CHUNK_BYTES or len(run) == _OTHER_CHUNK
            if run and (full or small != (len(payload) <= limit)):
                yield run, small
                run, size = [], 0
            run.append(payload)
            size, small = size + len(payload) + overhead, len(payload) <= limit
        yield run, small
