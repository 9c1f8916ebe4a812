"""The contract's `Store`, on Redis: a table of where each method is written."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from conqueue.lib.records import TaskInfo
from conqueue.lib.settings import Settings
from conqueue.store.contract import ChildSpec, Store, SupervisorSpec, WorkerSpec
from conqueue.store.parts import PARTS
from conqueue.store.redis import (
    activity,
    adding,
    control,
    counting,
    exporting,
    finished,
    groups,
    lists,
    memos,
    queries,
    reading,
    restoring,
    scanning,
    schedules,
    streams,
    sweeping,
)
from conqueue.store.redis.connection.pool import Links
from conqueue.store.redis.connection.urls import find_topology
from conqueue.store.redis.relay import RedisRelay
from conqueue.store.redis.session import RedisSession
from conqueue.store.redis.steps import RedisSteps
from conqueue.store.redis.upkeep import RedisUpkeep


class RedisStore(Links, Store):
    parts, wakes_watchers = PARTS, True

    def __init__(self, settings: Settings) -> None:
        super().__init__(find_topology(settings))
        self.title = f"Redis at {self.topology.address}"
        self.in_process = self.topology.in_process

    add = adding.add
    new_ids = adding.new_ids

    get = queries.get
    parents = queries.parents
    count = counting.count
    task_ids = queries.task_ids
    page = queries.page
    previews = queries.previews
    now_ms = queries.now_ms
    scan = scanning.scan
    scan_ended = finished.scan
    errors = counting.errors
    activity = activity.read
    workers = queries.workers
    has_had_an_http_worker = queries.has_had_an_http_worker

    cancel = control.cancel
    retry = control.retry
    delete = control.delete
    run_now = control.run_now
    save = control.save
    set_paused = control.set_paused
    change = sweeping.change
    retry_failed = sweeping.retry_failed
    purge = sweeping.purge

    send = streams.send
    read_stream = streams.read
    open_group = groups.open_group
    close_group = groups.close_group
    count_group = groups.count

    queue_names = lists.queue_names
    unread_lists = lists.unread_lists

    memo = memos.read
    swap_memo = memos.swap

    export = exporting.export
    restore = restoring.restore

    put_schedule = schedules.put
    run_schedule = schedules.run_now
    remove_schedule = schedules.remove
    schedules = schedules.listing

    def watch(self, task_id: str, wake: Callable[[], object]) -> AbstractContextManager[None]:
        return self.watcher.watching(task_id, wake)

    def read_ending(self, data: Any) -> TaskInfo:
        return reading.read_ending(data, self.settings.max_payload_bytes)

    def steps(self, claim: str, task_id: str, queue: str) -> RedisSteps:
        return RedisSteps(self, claim, task_id, queue)

    def relay(self, outbox: str) -> RedisRelay:
        return RedisRelay(self, outbox)

    def session(self, worker: WorkerSpec, child: ChildSpec) -> RedisSession:
        return RedisSession(self.topology, worker, child)

    def upkeep(self, worker: WorkerSpec, supervisor: SupervisorSpec) -> RedisUpkeep:
        return RedisUpkeep(self.topology, worker, supervisor)
