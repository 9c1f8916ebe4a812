"""A task's payload on one line, as a person would write it: `shop.charge(4711, notify=True)`."""

import json
import re
from contextlib import suppress
from typing import Any

from conqueue.lib import codec
from conqueue.lib.exceptions import PayloadError
from conqueue.lib.payloads import CALL, RAW, read_call, read_raw
from conqueue.lib.records import TaskInfo
from conqueue.lib.text import without_passwords

_dump = json.JSONEncoder(ensure_ascii=False, check_circular=False).encode
_STRING = r'"[^"\\]*(?:\\.[^"\\]*)*"'
_CONSTANT = re.compile(f"{_STRING}|true|false|null")
_TYPE = re.compile(rb'\{"type":(%b)' % _STRING.encode())  # a call starts with it
_IN_PYTHON = {"true": "True", "false": "False", "null": "None"}
_MAY_BE_A_PASSWORD = re.compile(r"""(://[^/\s:@"]*:)[^/\s"]+$""")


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


def of_json(text: str) -> str:
    return without_passwords(_dump(codec.decode(text)))


def of_preview(task: TaskInfo) -> str:
    """For a task from a listing, whose `data` is only the start of its JSON, or is gone."""
    if task.data is None:
        return f"{task.type}(…)" if task.type else ""
    with suppress(ValueError, PayloadError):
        data, is_cut = _read_start(task.data)
        text = _of_call(data) if task.type and isinstance(data, dict) else _dump(data)
        return without_passwords(text.rstrip('")]}') + "…" if is_cut else text)
    return without_passwords(task.data)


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
    with suppress(ValueError):
        return json.loads(text), False
    text = _MAY_BE_A_PASSWORD.sub(r"\1***", text)
    for end in range(len(text), 0, -1):
        with suppress(ValueError, IndexError):
            return json.loads(text[:end] + _closers(text[:end])), True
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
