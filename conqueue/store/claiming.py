"""The calls that workers make: exchange, settle, release and upkeep."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import groupby
from operator import itemgetter
from typing import Any

import msgspec
from msgspec import Struct

from conqueue.lib import layout
from conqueue.lib.outcomes import Report
from conqueue.store.link import Link
from conqueue.store.pool import Pool
from conqueue.store.servers import Argument

_ENTRY = itemgetter(slice(layout.ENTRY_BYTES))
_BUCKET = itemgetter(slice(layout.BUCKET_BYTES))


class Details(Struct, frozen=True):
    """The state that comes with a task that is not plain."""

    index: int = 0
    attempt: int = 1
    failures: int = 0
    options: str | None = None
    key: str | None = None
    meta: str | None = None
    alone: bool = False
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

    def key_of(self, entry: bytes) -> str | None:
        return self.plain_keys[entry].decode() if entry in self.plain_keys else None


class Answer(Struct, frozen=True):
    """`word` is one of the replies at the top of exchange.lua."""

    word: str
    queue: str = ""
    batch: Batch | None = None


class Upkeep(Struct, frozen=True):
    work_left: bool  # whether a burst must go on
    registered: bool  # whether the shard did not know this worker
    departures: int  # how many workers have ever left
    next_tick_ms: float | None = None
    outboxes: list[int] | None = None  # the shards for which this one has messages
    next_timer_ms: float | None = None
    cancelled: dict[str, str] | None = None  # entries, with the names of the claims that hold them


_read_details = msgspec.json.Decoder(Details).decode


def exchange(
    link: Link, shard: int, lease: str, call: int, reports: Sequence[Report], **inputs: Any
) -> Answer:
    headers, arguments = _pack(reports)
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
        return Answer(word.decode(), rest[0].decode() if rest else "")
    name, joined, records, details, keys = rest
    queue = name.decode()
    by_index = {one.index: one for one in map(_read_details, details)}
    entries = layout.split_entries(joined)
    by_entry = dict(zip(keys[::2], keys[1::2], strict=True)) if keys else {}
    batch = Batch(shard, lease, call, queue, joined, entries, records, by_index, by_entry)
    return Answer("claimed", queue, batch)


def permit(link: Link, queue: str, **inputs: Any) -> int:
    return int(link.run(link.topology.shard_of(queue), "permit", queue=queue, **inputs))


def settle(link: Link, lease: str, report: Report, *, announce: bool = False) -> None:
    headers, arguments = _pack([report])
    link.run(report.shard, "settle", *arguments, lease=lease, reports=headers, announce=announce)


def release(
    link: Link, shard: int, lease: str, death: bytes | None, *, announce: bool = False
) -> None:
    link.run(shard, "release", lease=lease, death=death and death.decode(), announce=announce)


def upkeep(link: Link, shard: int, **inputs: Any) -> Upkeep:
    reply = link.run(shard, "upkeep", **inputs)
    return msgspec.json.decode(reply, type=Upkeep)


def update(pool: Pool, batch: Batch, task_id: str, field: str, value: bytes) -> None:
    claim = f"{batch.lease}/{batch.claim}"
    pool.run(batch.shard, "update", value, id=task_id, claim=claim, field=field)


def _middle_added_ms(lines: list[bytes]) -> int:
    """One task's wait stands for its batch's in the histogram."""
    added = lines[len(lines) // 2][layout.ENTRY_BYTES :][: layout.KIND_AT] if lines else b""
    return int(added) if added.isdigit() else 0


def _pack(reports: Sequence[Report]) -> tuple[list[dict[str, int]], list[Argument]]:
    """Reports in the order in which settle.lua reads them."""
    headers: list[dict[str, int]] = []
    arguments: list[Argument] = []
    for report in reports:
        buckets: dict[bytes, list[bytes]] = defaultdict(list)
        for bucket, lines in groupby(report.results, _BUCKET):
            buckets[bucket] += lines
        arguments.append(b"".join(map(_ENTRY, report.results)))
        arguments += map(b"".join, buckets.values())
        for outcome in report.outcomes:
            arguments += outcome
        headers.append(
            {
                "claim": report.claim,
                "ttl_ms": report.result_ttl_ms,
                "buckets": len(buckets),
                "outcomes": len(report.outcomes),
                "handed_back": sum(outcome.verb == "hand_back" for outcome in report.outcomes),
                "added_ms": _middle_added_ms(report.results),
            }
        )
    return headers, arguments
