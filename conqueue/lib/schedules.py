"""A schedule's definition, checked."""

from collections.abc import Mapping
from datetime import datetime, timedelta, tzinfo
from typing import Any, TypedDict

from msgspec import Struct

from conqueue.lib import codec, http_tasks, values
from conqueue.lib.exceptions import ConfigError
from conqueue.lib.names import DEFAULT_QUEUE, check_queue_name
from conqueue.lib.options import (
    CommonOptions,
    DecoratorOptions,
    ItemNames,
    for_item,
    read_options,
)
from conqueue.lib.payloads import CALL, DATA
from conqueue.lib.policy import WorkerOptions
from conqueue.lib.timing import Timing, read_timing


class TimingOptions(TypedDict, total=False):
    cron: str | None
    every: float | timedelta | None
    timezone: str | tzinfo | None
    overlap: bool | None


class FunctionOptions(DecoratorOptions, ItemNames, WorkerOptions, total=False):
    """What `@app.batch` takes."""


class TaskFunctionOptions(TimingOptions, FunctionOptions, total=False):
    """What `@app.task` takes."""


class ScheduleOptions(TimingOptions, CommonOptions, total=False):
    queue: str | None
    data: Any
    type: str | None  # a function's or job's name, with `params` as its keyword arguments
    url: str | None
    params: Any
    callback: str | None


class Schedule(Struct, frozen=True, kw_only=True):
    name: str
    timing: Timing
    payload: bytes
    task: Mapping[str, Any]  # `queue`, `kind`, `overlap`, and the fields of its Options
    given: Mapping[str, Any]


def read_schedules(name: str, value: object, max_bytes: int) -> dict[str, Schedule]:
    schedules = {}
    for key, given in values.sections(name, value, "{'poll': {'every': 60, 'queue': 'q'}}"):
        with values.in_section(name, key):
            schedules[key] = read_schedule(key, given, max_bytes)
    return schedules


def read_schedule(name: object, given: Mapping[str, Any], max_bytes: int) -> Schedule:
    if not isinstance(name, str) or not 0 < len(name) <= 256 or not name.isprintable():
        values.refuse("A schedule's name", name, "1 to 256 printable characters")
    values.check_names("field", given, ScheduleOptions.__annotations__)
    given = {field: value for field, value in given.items() if value is not None}
    if isinstance(given.get("expires"), datetime):
        values.refuse("expires", given["expires"], "seconds, which count from each tick")
    queue, kind, payload, defaults = _read_work(given)
    for_adds = {k: v for k, v in given.items() if k in CommonOptions.__annotations__}
    options = read_options(defaults | for_adds)
    return Schedule(
        name=name,
        given=given,
        timing=read_timing(given.get("cron"), given.get("every"), given.get("timezone")),
        payload=codec.encode(payload, max_bytes),
        task={
            "queue": check_queue_name(given.get("queue", queue)),
            "kind": chr(kind),
            "overlap": values.flag("overlap", given.get("overlap", False)),
            **(options.fields if options else {}),
        },
    )


def options_for_ticks(for_adds: Mapping[str, Any], params: object) -> Mapping[str, Any]:
    """Of a function's own options. A schedule has `overlap` in place of `unique` and `debounce`."""
    kept = {name: one for name, one in for_adds.items() if name in CommonOptions.__annotations__}
    return for_item(kept, (), params if isinstance(params, dict) else {})


def _read_work(given: Mapping[str, Any]) -> tuple[str | None, int, Any, dict[str, Any]]:
    """The usual queue, the kind, the payload and the usual options."""
    work = {"data", "type", "url", "params", "callback"} & given.keys()
    if "url" in work and not work & {"data", "type"}:
        call, host = http_tasks.request_call(
            given["url"], given.get("params"), given.get("callback")
        )
        return http_tasks.QUEUE, CALL, call, {"key": host}
    if "type" in work and work <= {"type", "params"}:
        if not isinstance(given["type"], str) or not isinstance(given.get("params", {}), dict):
            raise ConfigError("type is a function's or job's name, and params is a dict.")
        call = {"type": given["type"], "params": given.get("params", {})}
        return DEFAULT_QUEUE, CALL, call, {}
    if work <= {"data"} and "queue" in given:
        return None, DATA, given.get("data"), {}
    raise ConfigError("Give queue and data; or type and params; or url, params and callback.")
