"""The calls that workers make: exchange, settle, release and upkeep."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from operator import itemgetter
from typing import Any

import msgspec

from conqueue.lib import layout
from conqueue.lib.outcomes import Report
from conqueue.store.link import Argument, Link

_ENTRY = itemgetter(slice(layout.ENTRY_BYTES))
_BUCKET = itemgetter(slice(layout.BUCKET_BYTES))


class Details(msgspec.Struct, frozen=True):
    """The state that comes with a task that is not plain."""

    index: int = 0
    attempt: int = 1
    failures: int = 0
    options: str | None = None


@dataclass(frozen=True)
class Batch:
    shard: int
    claim: int
    queue: str
    joined_entries: bytes
    entries: list[bytes]
    records: list[bytes]
    details: Mapping[int, Details]


@dataclass(frozen=True)
class Answer:
    """`word` is one of the replies at the top of exchange.lua."""

    word: str
    queue: str = ""
    batch: Batch | None = None


class Upkeep(msgspec.Struct, frozen=True):
    work_left: bool
    next_timer_ms: float | None = None


_read_details = msgspec.json.Decoder(Details).decode


def exchange(
    link: Link, shard: int, lease: str, call: int, reports: Sequence[Report], **inputs: object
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
        **_budgets(link),
        **inputs,
    )
    if word != b"claimed":
        return Answer(word.decode(), rest[0].decode() if rest else "")
    name, joined, records, details = rest
    queue = name.decode()
    by_index = {one.index: one for one in map(_read_details, details)}
    batch = Batch(shard, call, queue, joined, layout.split_entries(joined), records, by_index)
    return Answer("claimed", queue, batch)


def settle(link: Link, lease: str, report: Report) -> None:
    headers, arguments = _pack([report])
    link.run(report.shard, "settle", *arguments, lease=lease, reports=headers, **_budgets(link))


def release(link: Link, shard: int, lease: str, death: bytes | None) -> None:
    link.run(shard, "release", lease=lease, death=death and death.decode(), **_budgets(link))


def upkeep(link: Link, shard: int, **inputs: object) -> Upkeep:
    reply = link.run(shard, "upkeep", **_budgets(link), **inputs)
    return msgspec.json.decode(reply, type=Upkeep)


def _budgets(link: Link) -> dict[str, Any]:
    return {"crash_retries": link.topology.settings.crash_retries}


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
            }
        )
    return headers, arguments
