"""How a client talks with a durable task: it sends messages, and reads the task's stream."""

from conqueue.lib import codec
from conqueue.lib.records import Event, moment
from conqueue.store.contract import Sent
from conqueue.store.redis.connection.link import REPLICA_WAIT_MS
from conqueue.store.redis.connection.pool import Links
from conqueue.store.redis.locating import places_of


def send(links: Links, task_id: str, name: str, value: bytes, message_id: str | None) -> Sent:
    inputs = {"name": name, "message_id": message_id, "wait_ms": REPLICA_WAIT_MS}
    with links.link() as link:
        for shard, real_id in places_of(links, task_id):
            reply: Sent = link.run_once(shard, "send", value, id=real_id, **inputs)
            if reply != "unknown":
                return reply
    return "unknown"


def read(links: Links, task_id: str, after: int) -> tuple[list[Event], bool] | None:
    watcher = links.watcher.name_for(task_id)
    for shard, real_id in places_of(links, task_id):
        if reply := links.run(shard, "read_stream", id=real_id, after=after, watcher=watcher):
            first, stored, is_over = reply
            missed = first - after - 1
            events = [_event(first + n, one, 0 if n else missed) for n, one in enumerate(stored)]
            return events, bool(is_over)
    return None


def _event(offset: int, stored: bytes, missed: int) -> Event:
    attempt, at, data = stored.split(b" ", 2)
    return Event(
        offset=offset, data=codec.decode(data), attempt=int(attempt), at=moment(at), missed=missed
    )
