"""The calls that a supervisor makes. Each takes many shards at once: see Link.run_many."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import msgspec
from msgspec import Struct

from conqueue.lib.exceptions import StoreError
from conqueue.lib.outcomes import Report
from conqueue.store.redis import reports
from conqueue.store.redis.connection.errors import Full
from conqueue.store.redis.connection.link import Call, Link


class Upkeep(Struct, frozen=True):
    """What upkeep.lua found in one shard."""

    unknown: bool = False  # it does not know this worker, and did nothing
    work_left: bool = True  # whether a burst must go on
    granted: Sequence[str] = ()  # the leases that it did not have
    departures: int = 0  # how many workers have ever left
    next_tick_ms: float | None = None
    next_timer_ms: float | None = None
    outboxes: Sequence[int] = ()  # the shards for which this one has messages
    cancelled: Mapping[str, str] = {}  # entries, with the names of the claims that hold them
    suspects: Mapping[str, float] = {}  # by queue, how many children they would fill
    solved: bool = False  # whether a search among suspects has found a task at fault
    limit_changes: Sequence[tuple[str, str, str]] = ()  # a queue, and its old and new JSON
    not_a_list: str | None = None  # a queue's key that holds something else
    more_old_failures: bool = False  # whether those queues have more for FAILED_TTL to delete


class Release(Struct, frozen=True, omit_defaults=True):
    """The end of a lease. `error` is set if its child crashed, with `running` tasks."""

    lease: str
    error: str | None = None
    running: int = 0


_read_upkeep = msgspec.json.Decoder(Upkeep).decode


def run(link: Link, inputs: Mapping[int, Mapping[str, Any]]) -> dict[int, Upkeep | StoreError]:
    replies = link.run_many([Call(shard, "upkeep", own) for shard, own in inputs.items()])
    return {
        shard: reply if isinstance(reply, StoreError) else _read_upkeep(reply)
        for shard, reply in zip(inputs, replies, strict=True)
    }


def renew(
    link: Link, shards: Sequence[int], worker: str, leases: Iterable[str], lease_ms: int
) -> dict[int, StoreError]:
    """Returns the shards that failed."""
    inputs = {"worker": worker, "leases": list(leases), "lease_ms": lease_ms}
    replies = link.run_many([Call(shard, "renew", inputs) for shard in shards])
    return {s: r for s, r in zip(shards, replies, strict=True) if isinstance(r, StoreError)}


def settling(shard: int, settled: Sequence[Report], releases: Sequence[Release]) -> Call:
    """Its reply is how many of the releases it got to."""
    headers, arguments = reports.pack(settled)
    return Call(shard, "settle", {"reports": headers, "releases": releases}, arguments)


def settle_if_room(link: Link, report: Report, *, anyway: bool) -> StoreError | None:
    """For a child that sends a report by itself. Returns why, if Redis did not take it."""
    call = settling(report.shard, [report], [])
    (reply,) = link.run_many([call._replace(inputs={**call.inputs, "may_wait": not anyway})])
    if reply == b"full":
        return Full(f"Redis at {link.topology.address} is full.")
    return reply if isinstance(reply, StoreError) else None


def clearing_suspects(shard: int) -> Call:
    """Its reply is whether there may be more."""
    return Call(shard, "clear_suspects", {})
