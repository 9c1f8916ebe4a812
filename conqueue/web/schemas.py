"""Request bodies, for /openapi.json. The client does the checking."""

from typing import Any

from conqueue.lib.options import MAX_PRIORITY

_TEXT, _NUMBER, _FLAG = {"type": "string"}, {"type": "number"}, {"type": "boolean"}
_TIME = {"type": "string", "format": "date-time"}
_LABEL = {"anyOf": [_TEXT, {"type": "integer"}]}
_PAIR = {"type": "array", "items": _NUMBER, "minItems": 2, "maxItems": 2}
_OPTIONS = {
    "task_id": _LABEL,
    "delay": _NUMBER,
    "at": _TIME,
    "expires": {"anyOf": [_NUMBER, _TIME]},
    "at_front": _FLAG,
    "priority": {"type": "integer", "minimum": -MAX_PRIORITY, "maximum": MAX_PRIORITY},
    "debounce": {"anyOf": [_NUMBER, _PAIR]},
    "keep_payload": _FLAG,
    "unique": _LABEL,
    "key": _LABEL,
    "meta": {"type": "object"},
    "depends_on": {"type": "array", "items": _LABEL},
    "allow_failure": _FLAG,
    "group": _TEXT,
    "retries": {"type": "integer"},
    "backoff": _PAIR,
    "timeout": _NUMBER,
    "result_ttl": _NUMBER,
}


def _body(properties: dict[str, Any], *required: str) -> dict[str, Any]:
    schema = {"type": "object", "properties": properties, "required": required}
    kinds = ("application/json", "application/x-www-form-urlencoded")
    return {"requestBody": {"content": {kind: {"schema": schema} for kind in kinds}}}


HTTP_TASK = _body({"url": _TEXT, "params": {}, "callback": _TEXT, "queue": _TEXT} | _OPTIONS, "url")
TASK = _body(
    {
        "data": {},
        "type": _TEXT,
        "args": {"type": "array"},
        "params": {"type": "object"},
        "name": _TEXT,
    }
    | _OPTIONS
)
MESSAGE = _body({"name": _LABEL, "data": {}, "id": _LABEL}, "name")
IDS = _body({"ids": {"type": "array", "items": _LABEL}}, "ids")
FILTERS = _body({"status": _TEXT, "error": _TEXT, "group": _TEXT, "until": _TIME})
