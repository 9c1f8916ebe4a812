"""A task as one row of a list, for templates/tasks.html."""

from dataclasses import dataclass

from conqueue import TaskInfo
from conqueue.client.search import Found
from conqueue.lib import phrasing
from conqueue.lib.matching import Phrase
from conqueue.lib.text import without_passwords

_WIDTH = 160


@dataclass(frozen=True)
class TaskRow:
    task: TaskInfo
    lines: dict[str, list[tuple[str, bool]]]  # by name, in pieces; those with True are marked


def listed(task: TaskInfo) -> TaskRow:
    texts = {"payload": phrasing.of_preview(task), "key": task.key or ""}
    if task.errors and task.status != "succeeded":
        texts["error"] = without_passwords(str(task.errors[-1]))
    return TaskRow(task, {name: Phrase("").mark(one, _WIDTH) for name, one in texts.items() if one})


def matched(task: TaskInfo, found: Found, phrase: Phrase) -> TaskRow:
    """As `listed`, but with each text in which the phrase is."""
    marked = {
        name: phrase.mark(text, _WIDTH)
        for name, text in found.texts()
        if phrase.text and phrase.is_in(text)
    }
    return TaskRow(task, listed(task).lines | marked)
