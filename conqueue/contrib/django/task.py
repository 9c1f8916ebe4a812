"""What Django's `@task` makes, and the JSON that its calls and results become."""

import json
from collections.abc import Collection
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from django.tasks import Task
from django.utils.json import normalize_json

from conqueue import PayloadError
from conqueue.lib import codec
from conqueue.lib.policy import POLICY_READERS


@dataclass(frozen=True, slots=True, kw_only=True)
class ConqueueTask(Task):
    """From Django 6.1 on, `@task` passes these on."""

    retries: int | None = None
    backoff: tuple[float, float] | None = None
    timeout: float | timedelta | None = None
    result_ttl: float | timedelta | None = None
    retry_on: type[BaseException] | Collection[type[BaseException]] | None = None


def policy_of(task: Task) -> dict[str, Any]:
    """The fields above that are set. A task from another backend has none."""
    found = {name: getattr(task, name, None) for name in POLICY_READERS}
    return {name: value for name, value in found.items() if value is not None}


def as_json(value: object, max_bytes: int, name: str) -> Any:
    """What Django promises: the value as `json.dumps` and then `json.loads` would leave it."""
    codec.check_fits(value, max_bytes, name)
    return _with_text_keys(normalize_json(value), name)


def _with_text_keys(value: Any, name: str) -> Any:
    if isinstance(value, list):
        return [_with_text_keys(item, name) for item in value]
    if not isinstance(value, dict):
        return value
    converted = {}
    for key, item in value.items():
        if (text := key if isinstance(key, str) else json.dumps(key)) in converted:
            raise PayloadError(f"{name} has two keys that are {text!r} in JSON; rename one.")
        converted[text] = _with_text_keys(item, name)
    return converted
