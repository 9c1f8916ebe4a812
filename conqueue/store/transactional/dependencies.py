"""Makes tasks wait for their parents.

A dependent *holds* each parent until it has ended for good, so that their results are kept. Each of
its waits has a round, so that news for an earlier wait, or an earlier task of its id, is ignored.
"""

from collections.abc import Sequence

from conqueue.lib.exceptions import missing_parent
from conqueue.lib.records import ENDED
from conqueue.store.records import TaskRecord
from conqueue.store.transactional import causes, ending, queueing
from conqueue.store.transactional.work import Work, new_tag, news_of, ordered

_AT_ONCE = 100
_ENDINGS = {
    "failed": "failed",
    "cancelled": "was cancelled",
    "expired": "expired",
    "gone": "is no longer kept",
}


def resolve(work: Work, parents: Sequence[str]) -> list[str]:
    """Their own ids. Raises ParentNotFound."""
    ids = []
    for parent_id in parents:
        if not (parent := work.find(parent_id)):
            raise missing_parent(parent_id)
        ids.append(parent.id)
    return ids


def parents_of(work: Work, task: TaskRecord) -> list[str]:
    found = work.scan(f"parents {task.parents_tag} ", list[str]) if task.parents_tag else []
    return [parent for _, some in found for parent in some]


def hold(work: Work, task: TaskRecord, parents: Sequence[str]) -> None:
    task.parents_tag, task.parent_count = new_tag(), len(parents)
    for start in range(0, len(parents), _AT_ONCE):
        work.put(f"parents {task.parents_tag} {ordered(start)}", parents[start : start + _AT_ONCE])
    for parent in filter(None, map(work.task, parents)):
        parent.holds += 1
        work.save(parent)


def wait_for_parents(work: Work, task: TaskRecord) -> None:
    task.round_tag, task.pending = new_tag(), task.parent_count
    queueing.set_waiting(work, task)
    for index, parent_id in enumerate(parents_of(work, task)):
        parent = work.task(parent_id)
        if task.status != "waiting":
            return
        if not parent or parent.status in ENDED:
            _hear(work, task, *news_of(parent) if parent else (parent_id, "gone", None))
            continue
        if not parent.dependents_tag:
            parent.dependents_tag = new_tag()
            work.save(parent)
        name = f"dependent {parent.dependents_tag} {ordered(task.place)} {task.round_tag} {index}"
        work.put(name, (task.id, task.round_tag))


def tell(work: Work, tag: str, parent_id: str, status: str, cause: str | None) -> int:
    """A chore, as is the next."""
    found = work.scan(f"dependent {tag} ", tuple[str, str], _AT_ONCE)
    for name, (task_id, round_tag) in found:
        work.put(f"dependent {tag} {name}", None)
        task = work.task(task_id)
        if task and task.status == "waiting" and task.round_tag == round_tag:
            _hear(work, task, parent_id, status, cause)
    if len(found) == _AT_ONCE:
        work.chores.append(("tell", tag, parent_id, status, cause))
    return len(found)


def let_go(work: Work, tag: str) -> int:
    for name, parents in work.scan(f"parents {tag} ", list[str], 1):
        work.put(f"parents {tag} {name}", None)
        for parent in filter(None, map(work.task, parents)):
            parent.holds = max(0, parent.holds - 1)
            work.save(parent)
        if len(parents) == _AT_ONCE:
            work.chores.append(("let_go", tag))
        return len(parents)
    return 0


def _hear(work: Work, task: TaskRecord, parent_id: str, status: str, cause: str | None) -> None:
    if status == "succeeded" or task.allow_failure:
        task.pending -= 1
        return ending.go_if_free(work, task)
    reason = f"Its parent {parent_id} {_ENDINGS[status]}{f': {cause}' if cause else '.'}"
    return ending.fail_unrun(work, task, causes.own_error("DependencyFailed", reason))
