"""The ways for a task to end, whether by an outcome, a cancel or a timer. Each saves the task.

A debounced add that finds its task started makes a *follow-up*, which takes over the unique string
and waits until that task has ended. An *ending* is a copy of a task as it ended, for the task_ended
hooks. It is the payload of a task in a hidden queue, and so is claimed and retried as any task is.
"""

import math
from collections.abc import Sequence

import msgspec

from conqueue.lib import codec, http_tasks
from conqueue.lib.names import ENDINGS_SUFFIX, holds_endings
from conqueue.lib.outcomes import MARK
from conqueue.lib.payloads import CALL, DATA
from conqueue.lib.records import ENDED, Status
from conqueue.store.records import TaskRecord, read_error
from conqueue.store.transactional import (
    causes,
    finished,
    groups,
    histories,
    lanes,
    last_runs,
    queueing,
    tally,
    unhandled,
)
from conqueue.store.transactional.work import Work, digest, new_ids


def unique_of(task: TaskRecord) -> str:
    """The notes "unique" and "edit" go by this."""
    return f"{task.queue} {digest(task.key or '', task.unique or '')}"


def free_unique(work: Work, task: TaskRecord) -> None:
    if task.unique and work.get(name := f"unique {unique_of(task)}", str) == task.id:
        work.put(name, None)


def take_unique_if_free(work: Work, task: TaskRecord) -> None:
    if task.unique and not work.get(name := f"unique {unique_of(task)}", str):
        work.put(name, task.id)


def record_error(work: Work, task: TaskRecord, body: bytes | str, worker: str | None) -> None:
    error = read_error(body, task.attempts, work.now, worker)
    task.errors = [*task.errors[:1], *task.errors[1:][-3:], error]
    if task.durable_tag:
        lists = codec.decode(body)
        task.forget, task.raised = lists.get("forget", []), lists.get("raised", [])


def finish(
    work: Work, task: TaskRecord, status: Status, ttl_ms: int, *, keeps_payload: bool = False
) -> None:
    """In any status but "failed". It goes after `ttl_ms`."""
    _close(work, task, status)
    task.alarm_ms = work.now + ttl_ms
    if not keeps_payload:
        task.payload = None
    finished.note(work, task.queue, status, ttl_ms, MARK + task.id.encode())
    let_go_of_parents(work, task)
    work.save(task)


def finish_unrun(work: Work, task: TaskRecord, status: Status, called_back: bool = False) -> None:
    """As cancelled or expired. With `called_back`, an HTTP task's handler has seen to that."""
    if not called_back:
        _call_back(work, task, status)
    task.claim = None
    finish(work, task, status, _result_ttl_ms(work, task), keeps_payload=True)


def fail(work: Work, task: TaskRecord) -> None:
    """Its error is recorded already."""
    task.claim, task.place = None, work.new_place()
    _close(work, task, "failed")
    causes.join(work, task)
    work.save(task)


def fail_unrun(work: Work, task: TaskRecord, body: bytes | str, worker: str | None = None) -> None:
    """No handler and no hook will see it again."""
    record_error(work, task, body, worker)
    _call_back(work, task, "failed")
    fail(work, task)


def cancel_children(work: Work, task: TaskRecord) -> None:
    """They are listed at once, since their notes go when the task does."""
    found = work.scan(f"own {task.durable_tag} child ", bool) if task.durable_tag else []
    ids = [child_id for child_id, _ in found]
    work.chores.extend(("cancel", *ids[at : at + 100]) for at in range(0, len(ids), 100))


def let_go_of_parents(work: Work, task: TaskRecord) -> None:
    if task.parents_tag:
        work.chores.append(("let_go", task.parents_tag))
        task.parents_tag = task.round_tag = None


def keeps_endings(work: Work, queue: str) -> bool:
    """Until a worker has served a queue, a producer's word counts: a test may cancel first."""
    rules = work.rules(queue)
    is_unserved = rules.hooked_since is None and rules.ttl_ms is None
    if is_unserved and work.is_hooked and not holds_endings(queue):
        rules.hooked_since = 0
        work.save_rules(queue)
        work.set_clock("review", 0, "hooks", queue)
    return rules.hooked_since is not None


def _close(work: Work, task: TaskRecord, status: Status) -> None:
    is_news = task.status not in ENDED  # deleting a failed task does not end it again
    task.status, task.ended_ms, task.expires_ms = status, work.now, None
    task.is_cancelled = False
    if is_news and keeps_endings(work, task.queue):
        _add_own(work, task.queue + ENDINGS_SUFFIX, DATA, msgspec.json.encode(task))
    work.tallies[task.queue][status] += 1
    if status in ("succeeded", "failed"):
        tally.note_function(work, task.queue, task.function, **{str(status): 1})
    if is_news:
        last_runs.note(work, task)
    unhandled.leave(work, task)
    lanes.free_slot(work, task)
    free_unique(work, task)
    if task.is_debounced:
        _leave_chain(work, task)
    work.tell_dependents(task)
    if task.spawned_by:
        histories.tell_parent(work, task.spawned_by, task)
    if is_news and task.member_of:
        groups.count_out(work, task)
    if is_news and status == "cancelled":
        cancel_children(work, task)


def _leave_chain(work: Work, task: TaskRecord) -> None:
    """If it was the last, the string goes back to the one before, so the next add follows too."""
    before, after = work.task(task.follows or ""), work.task(task.follow_up or "")
    if before:
        before.follow_up = task.follow_up
        work.save(before)
    if after:
        after.follows = task.follows
        go_if_free(work, after)
    elif before:
        take_unique_if_free(work, before)
    task.follows = task.follow_up = None
    # A failed task may be retried only while no later edit has come, whose work it would undo.
    last_edit = work.get(name := f"edit {unique_of(task)}", str)
    if task.status == "failed" and not after:
        work.put(name, last_edit or task.id)
    elif last_edit == task.id:
        work.put(name, None)


def go_if_free(work: Work, task: TaskRecord) -> None:
    """Of a task that has waited for its parents, or for the one that it follows up."""
    if task.pending or task.follows:
        work.save(task)
    else:
        queueing.schedule(work, task, task.due_ms)


def _call_back(work: Work, task: TaskRecord, status: Status) -> None:
    """An HTTP task that ends outside a handler leaves a task behind, which sends its callback."""
    request = task.payload or b""
    if task.function == http_tasks.REQUEST and b'"callback":"' in request:
        params = {"task": task.id, "status": status, "request": codec.decode(request)}
        params |= {"cause": task.cause} if status == "failed" else {}
        _add_own(work, task.queue, CALL, codec.dump({"type": http_tasks.ENDED, "params": params}))


def _add_own(work: Work, queue: str, kind: int, payload: bytes) -> None:
    [task_id] = new_ids(work.now, 1)
    task = TaskRecord(id=task_id, queue=queue, kind=kind, payload=payload, added_ms=work.now)
    queueing.enqueue(work, task)


def _result_ttl_ms(work: Work, task: TaskRecord) -> int:
    own = codec.decode(task.options or "{}").get("result_ttl")
    name, rules = task.function, work.rules(task.queue)
    known: Sequence[int | None] = (
        None if own is None else math.ceil(own * 1000),
        work.get(f"function {digest(name)}", int) if name else None,
        work.function_ttls_ms.get(name or ""),
        rules.ttl_ms if name else rules.handler_ttl_ms,
        work.settings.policy_of(task.queue).result_ttl_ms,
    )
    return next(ms for ms in known if ms is not None)
