"""The optional parts of a store, and the errors of a store that lacks one.

`open_store` passes each store through `guard`. So a store only says which parts it has, and is
never asked for another. One that has them all is left as it is, and pays nothing.
"""

from collections.abc import Callable, Iterable
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, NoReturn

from conqueue.lib.exceptions import Unsupported

if TYPE_CHECKING:
    from conqueue.lib.options import Options
    from conqueue.lib.schedules import Schedule
    from conqueue.store.contract import Store, WorkerSpec

Part = Literal[
    "priority",
    "unique",
    "debounce",
    "keys",
    "limits",
    "batches",
    "dependencies",
    "groups",
    "durable",
    "schedules",
    "endings",
    "outbox",
    "insight",
    "looking",
    "memos",
    "copying",
]


class _Needs(NamedTuple):
    words: str
    fields: tuple[str, ...] = ()  # of an add's options
    methods: tuple[str, ...] = ()  # of the store


_NEEDS: dict[Part, _Needs] = {
    "priority": _Needs("priority=", ("priority",)),
    "unique": _Needs("unique=", ("unique", "group_unique")),
    "debounce": _Needs("debounce=", ("debounce_ms",)),
    "keys": _Needs("key=", ("key",)),
    "limits": _Needs("a queue's limits"),
    "batches": _Needs("batch handlers"),
    "dependencies": _Needs("depends_on=", ("parent_count",)),
    "groups": _Needs("groups", ("member_of",), ("open_group", "close_group", "count_group")),
    "durable": _Needs("steps, messages and streams", (), ("steps", "send", "read_stream")),
    "schedules": _Needs(
        "schedules", (), ("put_schedule", "schedules", "run_schedule", "remove_schedule")
    ),
    "endings": _Needs("task_ended hooks", (), ("read_ending",)),
    "outbox": _Needs("adds in a transaction", (), ("relay",)),
    "insight": _Needs("charts, metrics and errors by cause", (), ("errors", "activity")),
    "looking": _Needs(
        "searches, finished tasks and run_now()", (), ("scan", "scan_ended", "run_now")
    ),
    "memos": _Needs("logins that outlast a dashboard", (), ("memo", "swap_memo")),
    "copying": _Needs("conqueue copy", (), ("export", "restore")),
}
PARTS = frozenset(_NEEDS)


def require(store: "Store", *parts: Part) -> None:
    for part in parts:
        if part not in store.parts:
            refuse(store, part)


def require_options(store: "Store", options: "Options | None") -> None:
    """An add through an outbox or a step does not come by `Store.add`, so the client asks too."""
    if options and store.parts != PARTS:
        for one in (options, *options.each):
            _check_fields(store, one.fields)


def guard(store: "Store") -> None:
    """Have each use of a part that the store lacks raise Unsupported, before it stores anything."""
    if not (lacking := PARTS - store.parts):
        return
    checks: dict[str, Callable[..., None]] = {
        "add": _check_add,
        "put_schedule": _check_schedule,
        "upkeep": _check_worker,
        "page": _check_error_id,
        "retry_failed": _check_error_id,
        "purge": _check_error_id,
    }
    for name, check in checks.items():
        setattr(store, name, partial(_checked, partial(check, store), getattr(store, name)))
    for part in lacking:
        for name in _NEEDS[part].methods:
            setattr(store, name, partial(_refuse_call, store, part))


def _checked(check: Callable[..., None], call: Callable[..., Any], *args: Any, **named: Any) -> Any:
    check(*args, **named)
    return call(*args, **named)


def _check_add(
    store: "Store", queue: str, kind: int, payloads: Any, options: "Options | None", ids: Any = ()
) -> None:
    require_options(store, options)


def _check_error_id(
    store: "Store", queue: str, which: object, error_id: str | None, *rest: object, **named: object
) -> None:
    if error_id is not None:
        require(store, "insight")


def _check_schedule(store: "Store", schedule: "Schedule") -> None:
    require(store, "schedules")
    _check_fields(store, schedule.task)


def _check_worker(store: "Store", worker: "WorkerSpec", supervisor: object) -> None:
    for schedule in worker.schedules:
        _check_schedule(store, schedule)
    uses: dict[Part, object] = {
        "limits": worker.limits,
        "batches": worker.batching,
        "endings": worker.has_ended_hook,
    }
    require(store, *(part for part, is_used in uses.items() if is_used))


def _check_fields(store: "Store", fields: Iterable[str]) -> None:
    given = set(fields)
    require(store, *(part for part, needs in _NEEDS.items() if given.intersection(needs.fields)))


def _refuse_call(store: "Store", part: Part, *args: object, **named: object) -> NoReturn:
    refuse(store, part)


def refuse(store: "Store", part: Part) -> NoReturn:
    """Every refusal comes through here, so that StoreContract can skip the test instead."""
    raise Unsupported(
        f"{store.title} does not support {_NEEDS[part].words}: it lacks the part {part!r}. "
        "Use Redis or SQLite for that."
    )
