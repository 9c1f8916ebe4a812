"""Writes new tasks."""

from collections.abc import Iterator, Sequence

from conqueue.lib.exceptions import StoreError
from conqueue.lib.layout import MAX_PLAIN_BYTES
from conqueue.store.link import LostReply
from conqueue.store.pool import ClientLink, Pool

# What one script takes at most, so that Redis is never held for long.
_PLAIN_CHUNK, _OWN_HASH_CHUNK, _CHUNK_BYTES = 1000, 250, 1024 * 1024


def add(pool: Pool, queue: str, kind: int, payloads: Sequence[bytes]) -> list[str]:
    """Store the payloads in order and return their ids. A StoreError says how far it came."""
    link = pool.take()
    added: list[str] = []
    ids: list[str] = []
    try:
        for chunk, plain in _chunks(payloads):
            ids = link.ids[0].take(len(chunk))
            added += (_add_plain if plain else _add)(link, 0, queue, chr(kind), ids, chunk)
    except StoreError as error:
        unsure = ids if isinstance(error, LostReply) else []
        raise StoreError(str(error), added=added, unsure=unsure) from None
    finally:
        pool.give_back(link)
    return added


def _add_plain(
    link: ClientLink, shard: int, queue: str, kind: str, ids: list[str], chunk: Sequence[bytes]
) -> list[str]:
    entries = "\x01" + "\x01".join(ids)
    link.run(shard, "add_plain", link.name, link.next_call(), queue, kind, entries, *chunk)
    return ids


def _add(
    link: ClientLink, shard: int, queue: str, kind: str, ids: list[str], chunk: Sequence[bytes]
) -> list[str]:
    call = link.next_call()
    link.run(shard, "add", *chunk, sender=link.name, call=call, queue=queue, kind=kind, ids=ids)
    return ids


def _chunks(payloads: Sequence[bytes]) -> Iterator[tuple[Sequence[bytes], bool]]:
    """Runs of payloads for one script each, and whether they can be stored as plain tasks."""
    for start in range(0, len(payloads), _PLAIN_CHUNK):
        block = payloads[start : start + _PLAIN_CHUNK]
        if max(map(len, block)) <= MAX_PLAIN_BYTES:
            yield block, True
            continue
        run: list[bytes] = []
        size, plain = 0, True
        for payload in block:
            small = len(payload) <= MAX_PLAIN_BYTES
            if run and (small != plain or size > _CHUNK_BYTES or len(run) == _OWN_HASH_CHUNK):
                yield run, plain
                run, size = [], 0
            run.append(payload)
            size, plain = size + len(payload), small
        yield run, plain
