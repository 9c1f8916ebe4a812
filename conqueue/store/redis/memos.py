"""Short texts that all of a fleet's dashboards share. Each is a key, which Redis expires."""

from conqueue.store.redis.connection.link import REPLICA_WAIT_MS
from conqueue.store.redis.connection.pool import Links


def read(links: Links, name: str) -> str | None:
    found = links.run(links.topology.shard_of(name), "read_memo", name=name)
    return None if found is None else str(found.decode())


def swap(links: Links, name: str, old: str | None, new: str | None, ttl_ms: int) -> bool:
    # A failover must not undo a logout. Other swaps do not wait, so that an operator can log in
    # and act while a replica is down.
    wait_ms = REPLICA_WAIT_MS if new is None else 0
    inputs = {"name": name, "old": old, "new": new, "ttl_ms": ttl_ms, "wait_ms": wait_ms}
    return bool(links.run(links.topology.shard_of(name), "swap_memo", **inputs) == b"swapped")
