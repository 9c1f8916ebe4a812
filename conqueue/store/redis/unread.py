"""Finds raw pushes that no worker will read.

On a Cluster a queue's lists are `PREFIX{TAG}:QUEUE`, with a tag for each shard. Redis accepts a
push with any other tag, or with none, just as well.
"""

import re
from collections.abc import Iterator

import redis
from msgspec import Struct

from conqueue.lib.exceptions import StoreError
from conqueue.lib.names import is_queue_name
from conqueue.store.redis import keys
from conqueue.store.redis.connection.link import TIMEOUT_SECONDS
from conqueue.store.redis.connection.pool import Pool
from conqueue.store.redis.connection.servers import ask
from conqueue.store.redis.connection.topology import Connection, Node, Topology

_MAX_LISTS_PER_NODE = 100


class UnreadList(Struct, frozen=True, kw_only=True):
    """A list that is named like a queue's, but lacks a shard's hash tag."""

    key: str
    length: int
    push_to: str


def unread_lists(pool: Pool) -> list[UnreadList]:
    """By key. On a Cluster it scans every primary's keyspace; elsewhere it asks nothing."""
    topology = pool.topology
    if topology.mode != "cluster":
        return []
    found: list[UnreadList] = []
    for node in _primaries(pool):
        connection = topology.connection(node, TIMEOUT_SECONDS)
        try:
            found += _unread_on(connection, topology)
        except redis.RedisError as error:
            raise StoreError(
                f"Redis at {node[0]}:{node[1]} could not be searched for lists that no worker "
                f"reads: {error}"
            ) from None
        finally:
            connection.disconnect()  # type: ignore[no-untyped-call]
    return sorted(found, key=lambda one: one.key)


def _primaries(pool: Pool) -> set[Node]:
    """Also those that hold no shard, since such a key can be in any slot."""
    ranges = pool.command(0, "CLUSTER", "SLOTS")
    # A node with no address is reached at the host that answered.
    same_host = pool.topology.node_of(0, TIMEOUT_SECONDS)[0]
    return {(host.decode() if host else same_host, port) for _, _, (host, port, *_), *_ in ranges}


def _unread_on(connection: Connection, topology: Topology) -> Iterator[UnreadList]:
    prefix, ready = topology.settings.prefix, keys.KEYS["ready"]
    shape = re.compile(rf"({re.escape(prefix)}(?:\{{[^}}]*\}})?){ready}(.+)", re.DOTALL)
    seen: set[bytes] = set()
    for key in _scan_lists(connection, keys.lists_pattern(prefix)):
        name = key.decode(errors="backslashreplace")
        parts = shape.fullmatch(name)
        if not parts or parts[1] in topology.bases or not is_queue_name(parts[2]) or key in seen:
            continue
        seen.add(key)
        if length := ask(connection, "LLEN", key):
            yield UnreadList(key=name, length=length, push_to=topology.bases[0] + ready + parts[2])
        if len(seen) == _MAX_LISTS_PER_NODE:
            return


def _scan_lists(connection: Connection, pattern: str) -> Iterator[bytes]:
    cursor = None
    while cursor != b"0":
        words = ("SCAN", cursor or 0, "MATCH", pattern, "COUNT", 5000, "TYPE", "list")
        cursor, found = ask(connection, *words)
        yield from found
