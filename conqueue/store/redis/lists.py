"""Finds queues' lists by scanning the keyspace, since other programs may push to them.

On a Cluster a queue's lists are `PREFIX{TAG}:QUEUE`, with a tag for each shard. Redis accepts a
push with any other tag, or with none, just as well.
"""

import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import redis

from conqueue.lib.exceptions import StoreError
from conqueue.lib.names import is_queue_name
from conqueue.lib.records import UnreadList
from conqueue.store.redis import keys
from conqueue.store.redis.connection.link import TIMEOUT_SECONDS
from conqueue.store.redis.connection.pool import Links
from conqueue.store.redis.connection.servers import ask
from conqueue.store.redis.connection.topology import Connection, Node, Topology
from conqueue.store.redis.counting import count

_MAX_LISTS_PER_NODE = 100


def queue_names(links: Links) -> list[str]:
    names = {stats.name.encode() for stats in count(links, None)}
    pattern = keys.lists_pattern(links.settings.prefix)
    starts = {(base + keys.KEYS["ready"]).encode() for base in links.topology.bases}
    with links.link() as link:
        for shard in {link.node_of(shard): shard for shard in links.shards}.values():
            split = (
                key.partition(b":") for key in _scan_lists(partial(link.command, shard), pattern)
            )
            names.update(name for base, colon, name in split if base + colon in starts)
    decoded = {name.decode(errors="replace").removesuffix(keys.FAILED_SUFFIX) for name in names}
    return sorted(filter(is_queue_name, decoded))


def unread_lists(links: Links) -> list[UnreadList]:
    """By key. On a Cluster it scans every primary's keyspace; elsewhere it asks nothing."""
    topology = links.topology
    if topology.mode != "cluster":
        return []
    found: list[UnreadList] = []
    for node in _primaries(links):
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


def _primaries(links: Links) -> set[Node]:
    """Also those that hold no shard, since such a key can be in any slot."""
    ranges = links.command(0, "CLUSTER", "SLOTS")
    # A node with no address is reached at the host that answered.
    same_host = links.topology.node_of(0, TIMEOUT_SECONDS)[0]
    return {(host.decode() if host else same_host, port) for _, _, (host, port, *_), *_ in ranges}


def _unread_on(connection: Connection, topology: Topology) -> Iterator[UnreadList]:
    prefix, ready = topology.settings.prefix, keys.KEYS["ready"]
    shape = re.compile(rf"({re.escape(prefix)}(?:\{{[^}}]*\}})?){ready}(.+)", re.DOTALL)
    seen: set[bytes] = set()
    for key in _scan_lists(partial(ask, connection), keys.lists_pattern(prefix)):
        name = key.decode(errors="backslashreplace")
        parts = shape.fullmatch(name)
        if not parts or parts[1] in topology.bases or not is_queue_name(parts[2]) or key in seen:
            continue
        seen.add(key)
        if length := ask(connection, "LLEN", key):
            yield UnreadList(key=name, length=length, push_to=topology.bases[0] + ready + parts[2])
        if len(seen) == _MAX_LISTS_PER_NODE:
            return


def _scan_lists(command: Callable[..., Any], pattern: str) -> Iterator[bytes]:
    cursor = None
    while cursor != b"0":
        words = ("SCAN", cursor or 0, "MATCH", pattern, "COUNT", 5000, "TYPE", "list")
        cursor, found = command(*words)
        yield from found
