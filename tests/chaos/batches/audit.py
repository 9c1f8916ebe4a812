"""Each item ends with its own result, and a poison item's error fails no other.

The usual audit finds the items that are lost, stuck, repeated, or failed for another's crash.
"""

from contextlib import suppress

from conqueue import TaskNotFound
from tests.chaos.batches.handlers import ITEM_QUEUES, Poisoned, result_of
from tests.chaos.findings import Problem


def read_results(client, tasks):
    """By number, for the items that have succeeded."""
    results = {}
    for number, task in _items(tasks):
        with suppress(TaskNotFound):
            if (info := client.handle(task.id).info()).status == "succeeded":
                results[number] = info.result
    return results


def check_items(evidence, report, counts):
    items = _items(evidence.tasks)
    for number, task in items:
        if words := _what_is_wrong(evidence, number, task):
            report(Problem.RESULT, number, words)
    counts["batch items"] = len(items)
    counts["poison items"] = sum(task.vice is not None for _, task in items)


def _what_is_wrong(evidence, number, task):
    left, result = evidence.leftovers.get(task.id), evidence.results.get(number)
    if not left:
        is_right = not task.vice and result == result_of(number)
        return None if is_right else f"ended with the result {result!r}"
    # However many real faults hit it, none of them raises this.
    is_poisoned = left.error.startswith(Poisoned.__name__)
    if is_poisoned and left.error != f"{Poisoned.__name__}: {number}":
        return f"failed for another item: {left.error}"
    return None


def _items(tasks):
    return [(n, task) for n, task in tasks.items() if task.queue in ITEM_QUEUES and task.accepted]
