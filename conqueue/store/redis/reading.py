"""Makes a record of what Redis holds for a task."""

import re
from collections.abc import Mapping, Sequence
from operator import attrgetter
from typing import Any, cast, get_args

import msgspec

from conqueue.lib import codec, steps
from conqueue.lib.payloads import DATA, RAW
from conqueue.lib.records import ENDED, Status, StepStatus, TaskError, TaskInfo
from conqueue.lib.steps import Awaited, Step
from conqueue.store.records import GROUP, GroupRecord, TaskRecord, describe, read_error
from conqueue.store.redis import layout

_STEP_STATUSES: dict[bytes, StepStatus] = {
    **{status[0].encode(): status for status in get_args(StepStatus)},
    b"u": "succeeded",  # a child whose result could not be stored
    b"l": "succeeded",  # or was too large for its parent
}
_read_waits = msgspec.json.Decoder(Awaited | None).decode


def read_info(task_id: str, fields: Mapping[str, Any], max_bytes: int) -> TaskInfo:
    return describe(
        read_record(task_id, fields),
        max_bytes,
        saved=read_steps(fields.get("steps", ())),
        blocker=fields.get("blocker", b"").decode(),
        is_cut="preview" in fields,
    )


def read_record(task_id: str, fields: Mapping[str, Any]) -> TaskRecord:
    """With as much as a client is told."""
    if "line" in fields:
        fields = {**layout.read_line(fields["line"]), **fields}

    def text(name: str) -> str | None:
        return fields[name].decode() if name in fields else None

    def number(name: str) -> int | None:
        return int(float(fields[name])) if name in fields else None

    kind = fields["kind"][0] if "kind" in fields else DATA
    errors = sorted(_read_error(v) for k, v in fields.items() if re.fullmatch(r"error\d", k))
    return TaskRecord(
        id=task_id,
        queue=fields["queue"].decode(),
        status=cast(Status, text("status")),
        kind=kind,
        payload=fields.get("preview", fields.get("data")),
        meta=text("meta"),
        priority=number("priority") or 0,
        added_ms=number("added") or 0,
        attempts=number("attempts") or 0,
        ended_ms=number("ended"),
        result=fields.get("result"),
        key=text("key"),
        due_ms=number("due"),
        member_of=text("member_of"),
        first_started_ms=number("first_started"),
        started_ms=number("started"),
        worker=text("worker"),
        progress=text("progress"),
        hindrance=text("hindrance"),
        result_error=codec.decode(fields.get("result_error", b"null")),
        errors=[error for _, error in errors],
        verdict=text("verdict"),
        unhandled_since_ms=number("unhandled_since"),
        unhandled=text("unhandled"),
        is_cancelled="cancelled" in fields,
        parent_count=number("parent_count") or 0,
        pending=number("pending") or 0,
        follows=text("follows"),
        waits=_read_waits(fields.get("waits", b"null")),
        group=_read_group(fields) if kind == GROUP else None,
    )


def read_ending(ending: Mapping[str, str], max_bytes: int) -> TaskInfo:
    """From the payload that endings.lua writes."""
    fields = {name: value.encode() for name, value in ending.items()}
    if "data" in ending and fields["kind"][0] == RAW:
        fields["data"] = ending["data"].encode("latin-1")
    return read_info(ending["id"], fields, max_bytes)


def read_steps(flat: Sequence[bytes]) -> list[Step]:
    """From the names and values of the hash that steps.py describes, in order."""
    pairs = zip(flat[::2], flat[1::2], strict=True)
    found = [read_step(name.decode(), stored) for name, stored in pairs if name[0] in b"pr"]
    return sorted(found, key=attrgetter("order"))


def read_step(step_id: str, stored: bytes) -> Step:
    letter, order, started, ended, _, about, value = stored.split(b" ", 6)
    times, status = (int(order), int(started), int(ended)), _STEP_STATUSES[letter]
    if steps.kind_in(step_id) != "spawn":
        return Step(step_id, status, value, *times, due_ms=None if about == b"-" else int(about))
    return Step(
        step_id,
        status,
        value if letter == b"s" else b"",
        *times,
        child=about.decode(),
        error=_read_error(value)[1] if letter == b"f" and value else None,
        result_error=codec.decode(value)
        if letter == b"u"
        else steps.NO_ROOM
        if letter == b"l"
        else None,
    )


def _read_group(fields: Mapping[str, Any]) -> GroupRecord:
    return GroupRecord(
        ttl_ms=int(fields["ttl_ms"]),
        open_ms=int(fields["open_ms"]) if "open_ms" in fields else None,
        stopped=fields["stopped"].decode() if "stopped" in fields else None,
        added=int(fields["members"]),
        ended={status: int(fields.get(f"n {status}", 0)) for status in ENDED},
    )


def _read_error(stored: bytes) -> tuple[int, TaskError]:
    number, attempt, at, worker, body = stored.split(b" ", 4)
    return int(number), read_error(body, int(attempt), int(at), worker.decode() or None)
