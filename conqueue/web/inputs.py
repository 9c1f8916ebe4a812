"""A request's fields, whether they come as a query, a form or JSON."""

from datetime import datetime
from typing import Any
from urllib.parse import parse_qsl

from starlette.requests import Request

from conqueue import ConfigError, PayloadError
from conqueue.lib import codec, values

_MAX_FIELDS = 1000
_NO_LIMIT = 2**40  # the guard has limited the body


async def read_fields(request: Request) -> dict[str, Any]:
    """Those of the query, and over them those of the body."""
    fields = _read_form(request.scope["query_string"])
    kind = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    if kind == "multipart/form-data":
        async with request.form(max_files=0, max_part_size=_NO_LIMIT) as form:
            return fields | dict(form)
    body = await request.body()
    # `curl -d` calls JSON a form, and no field's name starts with a brace.
    if kind.endswith("json") or body.removeprefix(b"\xef\xbb\xbf").lstrip().startswith(b"{"):
        sent = codec.decode_foreign(body, _NO_LIMIT, "The body") if body.strip() else {}
        if not isinstance(sent, dict):
            raise PayloadError('The body must be a JSON object, such as {"data": 1}.')
        return fields | sent
    return fields | _read_form(body)


def read_task_options(fields: dict[str, Any]) -> dict[str, Any]:
    """Options as the client takes them. JSON has no times, and a form has only text."""
    options = {name: value for name, value in fields.items() if value != ""}
    for name, value in options.items():
        if not isinstance(value, str):
            continue
        if name == "at" or (name == "expires" and "-" in value[1:]):
            options[name] = _read_time(name, value)
        elif name in ("meta", "backoff") or (name == "depends_on" and value.startswith("[")):
            options[name] = codec.decode_foreign(value.encode(), _NO_LIMIT, name)
    return options


def _read_form(text: bytes) -> dict[str, Any]:
    try:
        pairs = parse_qsl(text.decode().strip(), True, errors="strict", max_num_fields=_MAX_FIELDS)
    except ValueError:
        raise PayloadError(
            f"A form or query must be UTF-8, with at most {_MAX_FIELDS} fields."
        ) from None
    if len(fields := dict(pairs)) < len(pairs):
        raise ConfigError("A field is given twice. For a list, send JSON.")
    return fields


def _read_time(name: str, text: str) -> datetime:
    try:
        return datetime.fromisoformat(text.strip().upper())
    except ValueError:
        return values.refuse(name, text, "a time with a zone, such as 2030-01-31T07:00:00Z")
