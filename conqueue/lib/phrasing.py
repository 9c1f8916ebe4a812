"""A task's payload on one line, as a person would write it: `shop.charge(4711, notify=True)`."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import msgspec

from conqueue.lib import codec
from conqueue.lib.exceptions import PayloadError
from conqueue.lib.payloads import CALL, RAW, Call, read_call, read_raw
from conqueue.lib.records import TaskInfo
from conqueue.lib.text import without_passwords

_STRING = r'"[^"\\]*(?:\\.[^"\\]*)*"'
_CONSTANT = re.compile(f"{_STRING}|true|false|null")
_TYPE = re.compile(rb'\{"type":(%b)' % _STRING.encode())  # a call starts with it
_IN_PYTHON = {"true": "True", "false": "False", "null": "None"}
# Some languages put a backslash before each slash.
_PASSWORD_IN_A_START = re.compile(r"""(:\\?/\\?/[^/\s:@"]*:)(?:[^/\s"]+(?=@)|[^/\s"@]+\Z)""")
_UNREADABLE = (ValueError, IndexError, PayloadError, msgspec.MsgspecError)


def function_in(kind: int, payload: bytes) -> str | None:
    """The name of a function or job. The start of a call is enough, but not that of a raw push."""
    if kind == CALL and (found := _TYPE.match(payload)):
        return str(codec.decode(found[1]))
    if kind == RAW:
        with suppress(PayloadError):
            kind, data = read_raw(payload, len(payload))
            return data["type"] if kind == CALL else None
    return None


def of_payload(kind: int, payload: bytes) -> str:
    """A raw push that cannot be read is given as it is."""
    try:
        kind, data = (
            read_raw(payload, len(payload)) if kind == RAW else (kind, codec.decode(payload))
        )
        return without_passwords(_of_call(data) if kind == CALL else _dump(data))
    except PayloadError:
        return without_passwords(payload.decode(errors="replace"))


def of_arguments(payload: bytes, names: Sequence[str]) -> str:
    """Those that a call passes by position, with the names of their parameters."""
    pairs = zip(names, read_call(codec.decode(payload)).args, strict=False)
    return without_passwords(", ".join(f"{name}={_of_value(value)}" for name, value in pairs))


def of_json(text: str) -> str:
    return without_passwords(_dump(codec.decode(text)))


def of_preview(task: TaskInfo) -> str:
    """For a task from a listing, whose `data` is only the start of its JSON, or is gone."""
    if task.data is None:
        return f"{task.type}(…)" if task.type else ""
    start = start_without_passwords(task.data)
    with suppress(*_UNREADABLE):
        data, is_cut = _read_start(start)
        if task.type and _is_call(data, task.type, is_cut):
            text = _of_call({**data, "type": task.type})
        else:
            text = _dump(data)
        return without_passwords(text.rstrip('")]}') + "…" if is_cut else text)
    return start


def start_without_passwords(start: str) -> str:
    """For the start of a payload, which may end in the middle of a password."""
    return _PASSWORD_IN_A_START.sub(r"\1***", start)


def _is_call(data: object, function: str, is_cut: bool) -> bool:
    """A raw push may name its function after its arguments, beyond the cut."""
    if not isinstance(data, dict):
        return False
    return data.get("type") == function or (is_cut and data.keys() <= {*Call.__struct_fields__})


def _dump(value: object) -> str:
    """Numbers are spelt as they are stored, so that a search finds what it shows."""
    return msgspec.json.format(codec.dump(value), indent=0).decode()


def _of_call(data: dict[str, Any]) -> str:
    call = read_call(data)
    values = [*([call.name] if call.name else []), *call.args]
    named = (f"{name}={_of_value(value)}" for name, value in call.params.items())
    return f"{call.type}({', '.join([*map(_of_value, values), *named])})"


def _of_value(value: object) -> str:
    if isinstance(value, str):
        return _dump(value)
    return _CONSTANT.sub(lambda found: _IN_PYTHON.get(found[0], found[0]), _dump(value))


def _read_start(text: str) -> tuple[Any, bool]:
    """As much of a value as this start of its JSON has, and whether there was more."""
    with suppress(*_UNREADABLE):
        return codec.decode(text), False
    for end in range(len(text), 0, -1):
        with suppress(*_UNREADABLE):
            return codec.decode(text[:end] + _closers(text[:end])), True
    raise ValueError(text)


def _closers(start: str) -> str:
    bare, quote, _ = re.sub(_STRING, "", start).partition('"')
    wanted = []
    for bracket in re.findall(r"[][{}]", bare):
        if bracket in "[{":
            wanted.append("]" if bracket == "[" else "}")
        else:
            wanted.pop()
    return quote + "".join(reversed(wanted))
