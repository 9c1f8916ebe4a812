"""What a child reports about the tasks that it claimed."""

import traceback
from typing import Literal, NamedTuple

from msgspec import Struct, field

from conqueue.lib.codec import dump

MAX_ERROR_BYTES = 16 * 1024
_MAX_MESSAGE_BYTES = 4 * 1024

# Each names a function in store/lua/pieces/outcomes.lua.
Verb = Literal[
    "succeed",
    "succeed_unstored",
    "retry",
    "fail",
    "later",
    "later_key",
    "unhandled",
    "crash",
    "condemn",
    "confirm",
    "cancel",
    "interrupt",
    "hand_back",
]


class Outcome(NamedTuple):
    """`ms` is a result's lifetime or a wait; `body` is a result or an error, as JSON."""

    entry: bytes
    verb: Verb
    ms: int = 0
    body: bytes = b""


class Report(Struct):
    """Outcomes for some or all tasks of one claim.

    The commonest outcome, a plain task's small result, is a ready-made line in `results`,
    so that neither Python nor Lua builds an object for it.
    """

    shard: int
    claim: int
    result_ttl_ms: int
    results: list[bytes] = field(default_factory=list)
    outcomes: list[Outcome] = field(default_factory=list)
    lease: str = ""  # if a supervisor sends it


def after_failure(entry: bytes, retry_delay_ms: int | None, error: bytes) -> Outcome:
    if retry_delay_ms is None:
        return Outcome(entry, "fail", 0, error)
    return Outcome(entry, "retry", retry_delay_ms, error)


def describe_exception(error: BaseException) -> bytes:
    try:
        message = str(error)
    except Exception:
        message = "(its __str__ failed)"
    text = "".join(traceback.format_exception(error))
    kind = type(error)
    return describe_error(kind.__name__, message, text, f"{kind.__module__}.{kind.__qualname__}")


def describe_error(
    kind: str, message: str, text: str = "", path: str = "", cause: str = ""
) -> bytes:
    """`cause` is for a task that waits: it says why the last worker could not run it."""
    message = _shorten(message, _MAX_MESSAGE_BYTES)
    text = _shorten(text, MAX_ERROR_BYTES - len(message.encode()))
    error = {
        "type": kind,
        "message": message,
        "traceback": text,
        "path": path or f"conqueue.{kind}",
    }
    return dump(error | {"cause": _shorten(cause, _MAX_MESSAGE_BYTES)} if cause else error)


def _shorten(text: str, max_bytes: int) -> str:
    """Keep both ends, and escape the lone surrogates that file names bring into tracebacks."""
    encoded = text.encode(errors="backslashreplace")
    if len(encoded) > max_bytes:
        half = max_bytes // 2 - 4
        encoded = encoded[:half] + b" [...] " + encoded[-half:]
    return encoded.decode(errors="ignore")
