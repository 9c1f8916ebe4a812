"""Copies of records and JSON values in which no URL has its password."""

from typing import Any

from msgspec import Struct
from msgspec.structs import asdict, replace

from conqueue.lib.phrasing import start_without_passwords
from conqueue.lib.records import TaskInfo
from conqueue.lib.text import without_passwords


def throughout(value: Any) -> Any:
    if isinstance(value, str):
        return without_passwords(value)
    if isinstance(value, bytes):  # a raw push that cannot be read
        return without_passwords(value.decode("latin-1")).encode("latin-1")
    if isinstance(value, Struct):
        return replace(value, **throughout(asdict(value)))
    if isinstance(value, dict):
        return {throughout(name): throughout(one) for name, one in value.items()}
    return [*map(throughout, value)] if isinstance(value, list) else value


def in_preview(task: TaskInfo) -> TaskInfo:
    """For a task from a listing, whose `data` is only the start of its JSON."""
    masked: TaskInfo = throughout(task)
    return replace(masked, data=task.data and start_without_passwords(task.data))
