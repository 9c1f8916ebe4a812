"""The session's calls of exchange.lua and survey.lua, and how their replies become batches."""

from collections.abc import Mapping, Sequence
from enum import Enum
from typing import Any

import msgspec
from msgspec import Struct

from conqueue.lib.exceptions import StoreError
from conqueue.lib.outcomes import Report
from conqueue.store.contract import Batch, Details
from conqueue.store.redis import layout
from conqueue.store.redis.connection.link import Call, Link
from conqueue.store.redis.reports import pack


class Reply(Enum):
    """The top of exchange.lua says what each means."""

    CLAIMED = b"claimed"
    EMPTY = b"empty"
    AGAIN = b"again"
    LIMITED = b"limited"
    CROWDED = b"crowded"
    UNLEASED = b"unleased"
    FULL = b"full"
    REPEATED = b"repeated"
    UNREACHABLE = b""  # there was none


class Answer(Struct, frozen=True):
    reply: Reply
    queue: str = ""
    batch: Batch | None = None
    crowd: int = 0


class _Details(Details, frozen=True):
    index: int = 0


_read_details = msgspec.json.Decoder(_Details).decode


def exchange(
    link: Link, shard: int, lease: str, call: int, reports: Sequence[Report], **inputs: Any
) -> Answer:
    headers, arguments = pack(reports)
    inputs.update(lease=lease, call=call, reports=headers, stem=layout.adoption_stem(shard))
    word, *rest = link.run(shard, "exchange", *arguments, **inputs)
    if word != b"claimed":
        return Answer(Reply(word), rest[0].decode() if rest else "", None, *rest[1:])
    name, joined, records, states, keys = rest
    queue, entries = name.decode(), layout.split_entries(joined)
    details: dict[int, Details] = {one.index: one for one in map(_read_details, states)}
    for entry, key in zip(keys[::2], keys[1::2], strict=True):
        details[entries.index(entry)] = Details(key=key.decode())
    tickets = [b"%b\4%.13b\4" % pair for pair in zip(entries, records, strict=True)]
    kinds = bytes(record[layout.KIND_AT] for record in records)
    payloads = [record[layout.payload_offset(queue) :] for record in records]
    batch = Batch(queue, f"{shard}/{call}", joined, tickets, kinds, payloads, details)
    return Answer(Reply.CLAIMED, queue, batch)


def survey(
    link: Link, answered: Mapping[int, int], **inputs: Any
) -> list[set[str] | StoreError | None]:
    """For each shard in `answered`, the names that have tasks; None if the lease is not live."""
    calls = [Call(shard, "survey", inputs | {"answered": call}) for shard, call in answered.items()]
    replies = link.run_many(calls)
    return [set(map(bytes.decode, one)) if isinstance(one, list) else one for one in replies]
