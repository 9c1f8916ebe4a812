"""Opens, closes and counts groups. groups.lua tells the whole story."""

from conqueue.lib.records import ENDED, GroupStats
from conqueue.store.redis import adding, queries
from conqueue.store.redis.connection.link import REPLICA_WAIT_MS
from conqueue.store.redis.connection.pool import Links
from conqueue.store.redis.locating import likely_shard


def open_group(links: Links, open_ms: int, ttl_ms: int) -> str:
    (group_id,) = adding.new_ids(links, 1, None)
    inputs = {"id": group_id, "open_ms": open_ms, "ttl_ms": ttl_ms, "wait_ms": REPLICA_WAIT_MS}
    links.run(likely_shard(links.topology, group_id), "open_group", **inputs)
    return group_id


def close_group(links: Links, group_id: str) -> bool:
    shard = likely_shard(links.topology, group_id)
    reply = links.run_once(shard, "close_group", id=group_id, wait_ms=REPLICA_WAIT_MS)
    return bool(reply != "abandoned")


def count(links: Links, group_id: str) -> GroupStats | None:
    shard = likely_shard(links.topology, group_id)
    fields = queries.read_fields(links, shard, group_id, ("data", "result"))
    if fields.get("kind") != b"g":
        return None
    ended = {str(status): int(fields.get(f"n {status}", 0)) for status in ENDED}
    added = int(fields["members"])
    return GroupStats(
        status=fields["status"].decode(),
        added=added,
        unfinished=added - sum(ended.values()),
        **ended,
    )
