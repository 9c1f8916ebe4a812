"""Writes new tasks."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from conqueue.lib.exceptions import StoreError
from conqueue.lib.layout import MAX_PLAIN_BYTES
from conqueue.lib.options import Options
from conqueue.store import dependencies
from conqueue.store.link import LostReply
from conqueue.store.pool import Pool

# What one script takes at most, so that Redis is never held for long.
_PLAIN_CHUNK, _OWN_HASH_CHUNK, _CHUNK_BYTES = 1000, 250, 1024 * 1024

Chunk = Sequence[bytes]


def add(
    pool: Pool, queue: str, kind: int, payloads: Chunk, options: Options | None = None
) -> list[str]:
    """Store the payloads in order and return their ids. A StoreError says how far it came."""
    link = pool.take()
    added: list[str] = []
    ids: list[str] = []
    try:
        parents = dependencies.expect(link, options.parents) if options else b""
        for chunk, plain in _chunks(payloads, plain=options is None, overhead=len(parents)):
            shard = 0
            ids = (
                [options.task_id]
                if options and options.task_id
                else link.ids[shard].take(len(chunk))
            )
            if plain:
                entries = "\x01" + "\x01".join(ids)
                call = link.next_call()
                link.run(shard, "add_plain", link.name, call, queue, chr(kind), entries, *chunk)
            else:
                fields = options.fields if options else {}
                inputs = {"queue": queue, "kind": chr(kind), "ids": ids, **fields}
                ids = link.run_once(shard, "add", parents, *chunk, **inputs)
            added += ids
            if parents:
                with suppress(StoreError):  # the tasks are stored, and any worker can do the rest
                    dependencies.run_chores(
                        link, shard, len(options.parents) * len(ids) if options else 0
                    )
    except StoreError as error:
        unsure = ids if isinstance(error, LostReply) else []
        raise StoreError(str(error), added=added, unsure=unsure) from None
    finally:
        pool.give_back(link)
    return added


def _chunks(payloads: Chunk, *, plain: bool, overhead: int) -> Iterator[tuple[Chunk, bool]]:
    """Runs of payloads for one script each, and whether they can be stored as plain tasks."""
    limit = MAX_PLAIN_BYTES if plain else -1
    for start in range(0, len(payloads), _PLAIN_CHUNK):
        block = payloads[start : start + _PLAIN_CHUNK]
        if max(map(len, block)) <= limit:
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
