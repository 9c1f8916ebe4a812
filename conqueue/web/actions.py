"""What an operator can do. The API and the dashboard's forms both come here."""

from collections.abc import Mapping
from typing import Any, Literal

from conqueue import Client
from conqueue.lib import values

QueueAction = Literal["pause", "resume", "purge", "retry", "delete-failed"]
TaskAction = Literal["cancel", "retry", "delete"]

# A misspelt filter must not act on everything.
_FILTERS = {"purge": ["status"], "retry": ["error", "group"], "delete-failed": ["group"]}


def act_on_queue(client: Client, name: str, action: QueueAction, fields: Mapping[str, Any]) -> int:
    """Returns how many tasks it acted on."""
    queue = client.queue(name)
    if action == "pause" or action == "resume":
        (queue.pause if action == "pause" else queue.resume)()
        return 0
    values.check_names("field", fields, _FILTERS[action])
    if action == "purge":
        return queue.purge(**fields)
    return (queue.retry_failed if action == "retry" else queue.delete_failed)(**fields)


def act_on_task(client: Client, task_id: str, action: TaskAction) -> bool:
    """False if the task was in no state for it."""
    task = client.get_task(task_id)
    return {"cancel": task.cancel, "retry": task.retry, "delete": task.delete}[action]()
