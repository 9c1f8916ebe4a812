"""The bytes of ids, entries, records and result lines. store/lua/pieces/layout.lua is the twin.

id       2 hex digits of shard, 10 of bucket, 16 random (a user's own id is any text)
entry    MARK + id: what lists hold. Anything else in a list is a raw push.
record   13 digits of time added, a kind, the queue, a space, the payload. In Redis, a keyed
         task's kind is a capital, and "LENGTH KEY" comes before its payload.
line     entry, 13 digits of time added, the result, a newline. Before the newline may come a tab
         and the function's name, to convert the result back; and 0x03 and the key.
"""

import os
import re
import struct
import time

from conqueue.lib.outcomes import MARK

ENTRY_BYTES = 29
BUCKET_BYTES = 13  # of an entry
KIND_AT = 13

# Above these a task, or a result, has a key of its own. They bound a batch and a bucket.
MAX_PLAIN_BYTES = 4096
MAX_LINE_RESULT_BYTES = 512

_BUCKET_IDS = 256
_BUCKET_SECONDS = 10
_GENERATED = re.compile(r"[0-9a-f]{28}")


class IdSource:
    """Makes ids for one shard, for one thread at a time.

    Ids that are made together share a bucket, so that a batch's results are stored with one
    command and are found again from the id alone. The rest is random: no id gives another away.
    """

    def __init__(self, shard: int) -> None:
        self._shard = shard
        self._bucket = ""
        self._room = 0
        self._closes_at = 0.0

    def take(self, count: int) -> list[str]:
        if count == 1 and self._room and time.monotonic() <= self._closes_at:
            self._room -= 1
            return [self._bucket + os.urandom(8).hex()]
        ids: list[str] = []
        while count:
            if not self._room or time.monotonic() > self._closes_at:
                self._bucket = f"{self._shard:02x}{os.urandom(5).hex()}"
                self._room, self._closes_at = _BUCKET_IDS, time.monotonic() + _BUCKET_SECONDS
            taken = min(count, self._room)
            tails = os.urandom(8 * taken).hex(" ", 8)
            ids += (self._bucket + tails.replace(" ", " " + self._bucket)).split()
            self._room -= taken
            count -= taken
        return ids


def adoption_stem(shard: int) -> str:
    """The start of the ids that one script gives to raw pushes; Lua adds three digits."""
    return f"{shard:02x}{os.urandom(12).hex()[:23]}"


def shard_in_id(task_id: str) -> int | None:
    return int(task_id[:2], 16) if _GENERATED.fullmatch(task_id) else None


def shard_of_claim(claim: str) -> int:
    return int(claim.partition("/")[0])


def payload_offset(queue: str) -> int:
    return KIND_AT + len(queue.encode()) + 2


def split_entries(joined: bytes) -> list[bytes]:
    count = joined.count(MARK)
    if len(joined) == count * ENTRY_BYTES and joined[::ENTRY_BYTES] == MARK * count:
        return list(struct.unpack(f"{ENTRY_BYTES}s" * count, joined))  # much the quicker way
    return [MARK + task_id for task_id in joined.split(MARK)[1:]]
