"""The bytes that Redis holds for a task, and how claimed ones become a batch.

records.lua and results.lua are the twins of this file. <N> is the byte N.

id       2 hex digits of shard, 10 of bucket, 16 random (a user's own id is any text)
entry    <1> id: what lists hold. Anything else in a list is a raw push.
record   13 digits of time added, a kind, the queue, a space, the payload, and any <tab> notes.
         In Redis a keyed task's kind is a capital, and "LENGTH KEY" comes before its payload.
         A child gets the key as a note instead, and a capital if the task has a hash of its own.
notes    a JSON object of texts: the options of the add, under the names of a hash's fields
ticket   entry <4> time added, any notes, and with keep_payload <tab> kind payload; then <4>.
         <5> before the notes says that an index has the task: by key, unique, deadline or group;
         or that a schedule added it.
bucket   sections, each "<2>EXPIRES STARTED ENDED QUEUE WORKER" on a line, and then result lines
blob     the long result lines of one batch. In its bucket each has "entry <6>BLOB START END".
apart    a result line with a key of its own, after the line "TTL STARTED QUEUE WORKER"

The result of a call is followed by <tab> and its function's name, as lib/outcomes.py says.
A result line of format 1 has the entry, the time added, the result, and any <3> key.
"""

import os
import re
import time
from operator import itemgetter

import msgspec

from conqueue.lib.codec import decode
from conqueue.lib.outcomes import MARK
from conqueue.lib.payloads import RAW
from conqueue.store.contract import Claimed, Details

ENTRY_BYTES = 29
BUCKET_BYTES = 13  # of an entry
KIND_AT = 13

# Above these a task, or a result line, has a key of its own. They bound a batch and a bucket.
MAX_RECORD_BYTES = 4096
MAX_BUCKET_LINE_BYTES = 640

_KIND = itemgetter(KIND_AT)
_TICKET_END = b"\4%.13b\4"
_KEPT_NOTES = ("key", "meta", "member_of", "priority")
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
        self._spare: list[str] = []  # random tails, to save a system call for each lone id
        self._closes_at = 0.0
        self._by_priority: dict[str, IdSource] = {}

    def at(self, priority: str | None) -> "IdSource":
        """Tasks are claimed by priority, so each has buckets of its own."""
        if priority is None:
            return self
        if priority not in self._by_priority:
            self._by_priority[priority] = IdSource(self._shard)
        return self._by_priority[priority]

    def take(self, count: int) -> list[str]:
        if count == 1 and self._room and time.monotonic() <= self._closes_at:
            self._room -= 1
            self._spare = self._spare or os.urandom(256).hex(" ", 8).split()
            return [self._bucket + self._spare.pop()]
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
    """Lua makes the start of one script's ids for raw pushes from it, and adds three digits."""
    return f"{shard:02x}{os.urandom(12).hex()[:23]}"


def shard_in_id(task_id: str) -> int | None:
    return int(task_id[:2], 16) if _GENERATED.fullmatch(task_id) else None


def read_claim(claim: str) -> tuple[int, str, str]:
    """From "SHARD/LEASE/NUMBER/STARTED": the shard, its name there, and when it was made."""
    shard, _, rest = claim.partition("/")
    name, _, started = rest.rpartition("/")
    return int(shard), name, started


class _Notes(Details, frozen=True, gc=False):
    keep_payload: str | None = None
    unique: str | None = None
    expires: str | None = None
    schedule: str | None = None


_read_notes = msgspec.json.Decoder(_Notes).decode


def read_batch(queue: str, claim: str, joined: bytes, records: list[bytes]) -> Claimed:
    """Most batches have no notes, and then no Python runs for each task."""
    # The entries become one format, which takes the time from each record.
    ids = joined.removeprefix(MARK).replace(b"%", b"%%")
    form = MARK + ids.replace(MARK, _TICKET_END + b"\n" + MARK) + _TICKET_END
    tickets, kinds = (form % tuple(records)).split(b"\n"), bytes(map(_KIND, records))
    payloads = list(map(itemgetter(slice(KIND_AT + len(queue.encode()) + 2, None)), records))
    if 9 not in b"".join(payloads):
        return Claimed(queue, claim, joined, tickets, kinds, payloads, {})

    details = {}
    for index, kind in enumerate(kinds):
        payload, tab, text = payloads[index].rpartition(b"\t")
        if not tab or kind == RAW:
            continue
        payloads[index] = payload
        details[index] = notes = _read_notes(text)
        if kind < ord("a"):
            continue  # its hash has them
        if notes.keep_payload:
            text = b"%b\t%c%b" % (text, kind, payload)
        if notes.key or notes.unique or notes.expires or notes.member_of or notes.schedule:
            text = b"\5" + text
        tickets[index] = b"".join((tickets[index][:-1], text, b"\4"))
    return Claimed(queue, claim, joined, tickets, kinds.lower(), payloads, details)


def read_line(line: bytes) -> dict[str, bytes]:
    """The fields that a hash would have, from a result line less its entry and its newline."""
    if not line.startswith(b"\4"):
        result, _, key = line[KIND_AT:].partition(b"\3")
        fields = {"key": decode(key).encode()} if key else {}
        return fields | {"added": line[:KIND_AT], "result": result}
    _, kept, result = line.split(b"\4")
    notes, _, payload = kept[KIND_AT:].removeprefix(b"\5").partition(b"\t")
    fields = {n: v.encode() for n, v in decode(notes or b"{}").items() if n in _KEPT_NOTES}
    if payload:
        fields |= {"kind": payload[:1], "data": payload[1:]}
    return fields | {"added": kept[:KIND_AT], "result": result}
