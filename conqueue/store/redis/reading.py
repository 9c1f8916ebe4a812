"""Makes a TaskInfo of what Redis holds for a task."""

import re
from collections.abc import Mapping
from datetime import datetime
from typing import Any, cast

from conqueue.lib import codec
from conqueue.lib.exceptions import PayloadError
from conqueue.lib.payloads import CALL, RAW, read_raw
from conqueue.lib.records import Progress, Status, TaskError, TaskInfo, moment
from conqueue.store.redis import layout

_BLOCKERS = {
    "paused": "its paused queue",
    "held": "its key, which a handler put off with Later(whole_key=True)",
    "suspect": "a child with fewer tasks: its process died, and it may be the cause",
    "ordered": "an earlier task of its ordered key",
}


def read_info(task_id: str, fields: Mapping[str, bytes], max_bytes: int) -> TaskInfo:
    if "line" in fields:
        fields = {**layout.read_line(fields["line"]), **fields}

    def text(name: str) -> str | None:
        return fields[name].decode() if name in fields else None

    def time(name: str) -> datetime | None:
        return moment(fields[name]) if name in fields else None

    status = cast(Status, "cancelled" if "cancelled" in fields else text("status"))
    is_in_attempt = fields["status"] == b"running" and "verdict" not in fields
    result, _, result_type = fields.get("result", b"null").partition(b"\t")
    kind, data = _read_data(fields, max_bytes)
    errors = sorted(_read_error(v) for k, v in fields.items() if re.fullmatch(r"error\d", k))
    return TaskInfo(
        id=task_id,
        queue=fields["queue"].decode(),
        status=status,
        waiting_for=_waiting_for(status, fields),
        type=data["type"] if kind == CALL else codec.decode(result_type or b"null"),
        data=data,
        key=text("key"),
        meta=codec.decode(fields.get("meta", b"{}")),
        progress=Progress(*codec.decode(fields["progress"])) if "progress" in fields else None,
        result=codec.decode(result),
        result_error=codec.decode(fields.get("result_error", b"null")),
        attempts=int(fields.get("attempts", 0)) + is_in_attempt,
        errors=[error for _, error in errors],
        added_at=moment(fields["added"]),
        due_at=time("due"),
        first_started_at=time("first_started") or time("started"),
        started_at=time("started"),
        ended_at=time("ended"),
        worker=text("worker"),
    )


def read_ending(ending: Mapping[str, str], max_bytes: int) -> TaskInfo:
    """From the payload that endings.lua writes."""
    fields = {name: value.encode() for name, value in ending.items()}
    if "data" in ending and fields["kind"][0] == RAW:
        fields["data"] = ending["data"].encode("latin-1")
    return read_info(ending["id"], fields, max_bytes)


def _read_data(fields: Mapping[str, bytes], max_bytes: int) -> tuple[int | None, Any]:
    if "preview" in fields:
        return None, fields["preview"].decode(errors="replace")
    if "data" not in fields:
        return None, None
    if (kind := fields["kind"][0]) != RAW:
        return kind, codec.decode(fields["data"])
    try:
        return read_raw(fields["data"], max_bytes)
    except PayloadError:
        return kind, fields["data"]


def _waiting_for(status: Status, fields: Mapping[str, bytes]) -> str | None:
    if status == "waiting":
        return f"{int(fields['pending'])} of its {int(fields['parent_count'])} parents"
    if status == "scheduled":
        if "unhandled_since" in fields:
            cause = codec.decode(fields.get("unhandled", b"{}")).get("cause")
            return (
                f"a worker that can run it: {cause}" if cause else "a worker that has its handler"
            )
        return "its next attempt" if "attempts" in fields else "its time"
    if status == "running" and "hindrance" in fields:
        return fields["hindrance"].decode()
    blocker = fields.get("blocker", b"").decode()
    return _BLOCKERS.get(blocker, f"the {blocker} limit") if blocker else None


def _read_error(stored: bytes) -> tuple[int, TaskError]:
    number, attempt, at, worker, body = stored.split(b" ", 4)
    error = codec.decode(body)
    return int(number), TaskError(
        type=error["type"],
        message=error["message"],
        traceback=error.get("traceback", ""),
        class_path=error.get("path", f"conqueue.{error['type']}"),
        attempt=int(attempt),
        at=moment(at),
        worker=worker.decode() or None,
    )
