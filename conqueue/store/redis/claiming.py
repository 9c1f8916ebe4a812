"""The calls that a child makes: exchange, survey, permit and update."""

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
from msgspec import Struct

from conqueue.lib import layout
from conqueue.lib.exceptions import StoreError
from conqueue.lib.outcomes import Report
from conqueue.store.redis.connection.link import Call, Link
from conqueue.store.redis.connection.pool import Pool
from conqueue.store.redis.reports import pack


class Details(Struct, frozen=True):
    """The state that comes with a task that is not plain."""

    index: int = 0
    attempt: int = 1
    failures: int = 0
    crashes: int = 0
    options: str | None = None
    key: str | None = None
    meta: str | None = None
    company: int | None = None  # if it is a suspect: how many may share its child
    unhandled_since: str | None = None
    verdict: str | None = None  # the error with which it fails, once the hooks have seen it


class Batch(Struct, frozen=True):
    shard: int
    lease: str
    claim: int
    queue: str
    joined_entries: bytes
    entries: list[bytes]
    records: list[bytes]
    details: Mapping[int, Details]
    plain_keys: Mapping[bytes, bytes]  # by entry, for the plain tasks that have a key

    @property
    def has_suspects(self) -> bool:
        return any(details.company for details in self.details.values())

    def key_of(self, entry: bytes) -> str | None:
        return self.plain_keys[entry].decode() if entry in self.plain_keys else None


class Answer(Struct, frozen=True):
    """`word` is one of the replies at the top of exchange.lua."""

    word: str
    queue: str = ""
    batch: Batch | None = None
    crowd: int = 0


_read_details = msgspec.json.Decoder(Details).decode


def exchange(
    link: Link, shard: int, lease: str, call: int, reports: Sequence[Report], **inputs: Any
) -> Answer:
    headers, arguments = pack(reports)
    word, *rest = link.run(
        shard,
        "exchange",
        *arguments,
        lease=lease,
        call=call,
        reports=headers,
        stem=layout.adoption_stem(shard),
        **inputs,
    )
    if word != b"claimed":
        return Answer(word.decode(), rest[0].decode() if rest else "", None, *rest[1:])
    name, joined, records, details, keys = rest
    queue = name.decode()
    by_index = {one.index: one for one in map(_read_details, details)}
    entries = layout.split_entries(joined)
    by_entry = dict(zip(keys[::2], keys[1::2], strict=True)) if keys else {}
    batch = Batch(shard, lease, call, queue, joined, entries, records, by_index, by_entry)
    return Answer("claimed", queue, batch)


def survey(
    link: Link, answered: Mapping[int, int], **inputs: Any
) -> list[set[str] | StoreError | None]:
    """For each shard in `answered`, the names that have tasks; None if the lease is not live."""
    calls = [Call(shard, "survey", inputs | {"answered": call}) for shard, call in answered.items()]
    replies = link.run_many(calls)
    return [set(map(bytes.decode, one)) if isinstance(one, list) else one for one in replies]


def permit(link: Link, queue: str, **inputs: Any) -> tuple[int, int]:
    """How many it has reserved, and for how many ms the queue's rate allows none."""
    granted, closed_ms = link.run(link.topology.shard_of(queue), "permit", queue=queue, **inputs)
    return granted, closed_ms


def close(link: Link, shard: int, queue: str, ms: int) -> None:
    link.run(shard, "close", queue=queue, ms=ms)


def update(pool: Pool, batch: Batch, task_id: str, field: str, value: bytes) -> None:
    claim = f"{batch.lease}/{batch.claim}"
    pool.run(batch.shard, "update", value, id=task_id, claim=claim, field=field)
