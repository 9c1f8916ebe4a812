"""Makes a TaskInfo of what Redis holds for a task."""

import re
from collections.abc import Mapping, Sequence
from datetime import datetime
from operator import attrgetter
from typing import Any, cast, get_args

from conqueue.lib import codec, steps
from conqueue.lib.exceptions import PayloadError
from conqueue.lib.payloads import CALL, RAW, read_raw
from conqueue.lib.records import Progress, Status, StepStatus, TaskError, TaskInfo, moment
from conqueue.lib.steps import Step
from conqueue.store.redis import layout

_BLOCKERS = {
    "paused": "its paused queue",
    "held": "its key, which a handler put off with Later(whole_key=True)",
    "suspect": "a child with fewer tasks: its process died, and it may be the cause",
    "ordered": "an earlier task of its ordered key",
}
_STEP_STATUSES: dict[bytes, StepStatus] = {
    **{status[0].encode(): status for status in get_args(StepStatus)},
    b"u": "succeeded",  # a child whose result could not be stored
    b"l": "succeeded",  # or was too large for its parent
}
_NO_ROOM = f"its result would take its parent's values over {steps.MAX_STEPS_BYTES >> 20} MiB."


def read_info(task_id: str, fields: Mapping[str, Any], max_bytes: int) -> TaskInfo:
    if "line" in fields:
        fields = {**layout.read_line(fields["line"]), **fields}

    def text(name: str) -> str | None:
        return fields[name].decode() if name in fields else None

    def time(name: str) -> datetime | None:
        return moment(fields[name]) if name in fields else None

    status = cast(Status, "cancelled" if "cancelled" in fields else text("status"))
    is_in_attempt = (
        fields["status"] == b"running" and "verdict" not in fields
    ) or "waits" in fields
    waits = codec.decode(fields["waits"]) if status == "waiting" and "waits" in fields else {}
    if "timer" in waits:
        waits.setdefault("text", steps.name_in(waits["timer"]))
    saved = read_steps(fields.get("steps", ()))
    if "ended" in waits and saved:  # some of its children may have ended since
        waits["text"] = steps.in_words(step for step in saved if step.status == "waiting")
    result, _, result_type = fields.get("result", b"null").partition(b"\t")
    kind, data = _read_data(fields, max_bytes)
    errors = sorted(_read_error(v) for k, v in fields.items() if re.fullmatch(r"error\d", k))
    return TaskInfo(
        id=task_id,
        queue=fields["queue"].decode(),
        status=status,
        waiting_for=waits.get("text") or _waiting_for(status, fields),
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
        due_at=moment(waits["due"]) if "due" in waits else time("due"),
        first_started_at=time("first_started") or time("started"),
        started_at=time("started"),
        ended_at=time("ended"),
        worker=text("worker"),
        group_id=text("member_of"),
        priority=int(fields.get("priority", 0)),
        steps=[*map(steps.describe, saved)],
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
        else _NO_ROOM
        if letter == b"l"
        else None,
    )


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
    if status == "waiting" and "members" in fields:
        return "its producer to close it" if "open_ms" in fields else "its members"
    if status == "waiting" and "follows" in fields:
        return f"the end of task {fields['follows'].decode()}, which it follows up"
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
