"""The session's calls of exchange.lua and survey.lua, and how their replies become batches."""

from collections.abc import Mapping, Sequence
from enum import Enum
from typing import Any

from msgspec import Struct

from conqueue.lib.exceptions import StoreError
from conqueue.lib.outcomes import Report
from conqueue.store.contract import Claimed
from conqueue.store.redis import keys, layout
from conqueue.store.redis.connection.link import Link, ScriptCall
from conqueue.store.redis.connection.route import Parking
from conqueue.store.redis.connection.servers import Argument
from conqueue.store.redis.reports import Header, pack

_BLOB_MS = 30_000  # until the script gives it its results' lifetime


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


class Exchanged(Struct, frozen=True):
    reply: Reply
    queue: str = ""
    batch: Claimed | None = None
    crowd: int = 0


def exchange(
    link: Link,
    shard: int,
    reports: Sequence[Report],
    parking: Parking | None,
    inputs: dict[str, Any],
) -> Exchanged:
    # A call that follows one that went wrong has all in it: Redis may have refused a blob.
    blobs: dict[str, bytes] = {}
    headers, arguments = pack(reports, blobs if inputs["holding"] is None else None)
    start = link.topology.bases[shard] + keys.KEYS["blob"]
    # With NX, since a re-send must not take back the lifetime that the script has given.
    ahead = [("SET", start + name, blob, "NX", "PX", _BLOB_MS) for name, blob in blobs.items()]
    inputs.update(reports=headers or None, stem=layout.adoption_stem(shard))
    if len(headers) == 1 and _is_one_for_one(headers[0], arguments, inputs):
        inputs["one_for_one"] = True
    word, *rest = link.run(shard, "exchange", *arguments, parking=parking, ahead=ahead, **inputs)
    if word != b"claimed":
        return Exchanged(Reply(word), rest[0].decode() if rest else "", None, *rest[1:])
    name, started, _, joined = rest[0].split(b" ", 3)
    queue, claim = name.decode(), f"{shard}/{inputs['lease']}/{inputs['call']}/{int(started)}"
    return Exchanged(Reply.CLAIMED, queue, layout.read_batch(queue, claim, joined, rest[1]))


def _is_one_for_one(header: Header, arguments: list[Argument], inputs: Mapping[str, Any]) -> bool:
    """Whether a serial child has one simple success, and first wants one task of a named queue."""
    is_simple = header["count"] == 1 and not (
        arguments[1] or {"indexed", "outcomes"} & header.keys()
    )
    is_busy = inputs["serial"] and not (inputs["takes"] or inputs["slept_on"] or inputs["parked"])
    return bool(is_simple and is_busy and inputs["wants"] and inputs["wants"][0][1:] == (1,))


def survey(
    link: Link, answered: Mapping[int, int], **inputs: Any
) -> list[set[str] | StoreError | None]:
    """For each shard in `answered`, the names that have tasks; None if the lease is not live."""
    calls = [
        ScriptCall(shard, "survey", inputs | {"answered": call}) for shard, call in answered.items()
    ]
    replies = link.run_many(calls)
    return [set(map(bytes.decode, one)) if isinstance(one, list) else one for one in replies]
