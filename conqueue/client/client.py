"""The producer's side."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from conqueue.client.origin import Origin, Watchers
from conqueue.client.queue import Queue
from conqueue.client.task import Task, id_of
from conqueue.lib import codec, layout
from conqueue.lib.exceptions import ConfigError, PayloadError
from conqueue.lib.names import STARTING_CHILD, check_queue_name
from conqueue.lib.records import QueueStats
from conqueue.store import adding, keys, queries
from conqueue.store.pool import Pool
from conqueue.store.topology import Topology


class Client:
    """Adds tasks and looks at them. Safe across threads and forks; connects on first use."""

    def __init__(self, topology: Topology) -> None:
        self._settings = topology.settings
        self._pool = Pool(topology)
        self._origin = Origin(self._pool, Watchers(self._pool))
        self._added_origin = replace(
            self._origin, keeps_result=self._settings.policy.result_ttl > 0
        )
        self._in_fresh_child = STARTING_CHILD in os.environ

    def add_task(self, queue: str, data: object = None) -> Task[Any]:
        """Once this returns, the task runs or ends in a status that says why."""
        return self._add(queue, [codec.encode(data, self._settings.max_payload_bytes)])[0]

    def add_tasks(self, queue: str, items: Iterable[object]) -> list[Task[Any]]:
        """Add a task for each item, in order. All are checked before any is written."""
        if isinstance(items, str | bytes | Mapping) or not isinstance(items, Iterable):
            raise PayloadError(
                f"add_tasks takes an iterable of payloads, not one {type(items).__name__}; "
                "use add_task for a single payload."
            )
        return self._add(queue, codec.encode_each(items, self._settings.max_payload_bytes))

    def get_task(self, task_id: str | Task[Any]) -> Task[Any]:
        """Raises TaskNotFound if the id is unknown or its result is no longer kept."""
        task: Task[Any] = Task(id_of(task_id), self._origin)
        task.status()
        return task

    def queue(self, name: str) -> Queue:
        return Queue(name, self._origin)

    def queues(self) -> list[Queue]:
        """Every queue, sorted, even one that only raw pushes made."""
        return [self.queue(name) for name in queries.queue_names(self._pool)]

    def stats(self) -> list[QueueStats]:
        """Counts for every queue that a client has added to or a worker has served."""
        return queries.count(self._pool, None)

    def list_lengths(self) -> dict[str, int]:
        """The length of each non-empty list `PREFIX:QUEUE` and `PREFIX:QUEUE:failed`, sorted."""
        lengths = {}
        for stats in queries.count(self._pool, queries.queue_names(self._pool)):
            name = self._settings.prefix + keys.KEYS["ready"] + stats.name
            lengths.update({name: stats.queued, name + keys.FAILED_SUFFIX: stats.failed})
        return {name: length for name, length in sorted(lengths.items()) if length}

    def close(self) -> None:
        """Close idle connections. The client opens new ones if it is used again."""
        self._pool.close()

    def _add(self, queue: str, payloads: list[bytes]) -> list[Task[Any]]:
        if self._in_fresh_child and STARTING_CHILD in os.environ:
            raise ConfigError(
                "A fresh child runs the worker's script again, and would add this task again. "
                'Put the add under `if __name__ == "__main__":`, or in another script.'
            )
        ids = adding.add(self._pool, check_queue_name(queue), layout.DATA, payloads)
        return [Task(task_id, self._added_origin) for task_id in ids]
