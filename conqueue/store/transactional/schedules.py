"""Stores schedules and fires their ticks.

One that is declared in code has owners, the workers with that code, and ticks only while one lives.
Of those, the latest to start has the say over it.
"""

from collections.abc import Collection

from msgspec import Struct
from msgspec.structs import replace

from conqueue.lib.causes import Cause
from conqueue.lib.exceptions import ConfigError
from conqueue.lib.outcomes import describe_error
from conqueue.lib.records import ENDED, ScheduleInfo
from conqueue.lib.schedules import Schedule
from conqueue.store.records import SavedSchedule
from conqueue.store.transactional import adding, causes, ending, last_runs, queueing
from conqueue.store.transactional.declaring import living_workers
from conqueue.store.transactional.work import ALL, BEAT_MS, Work, new_ids, ordered

_POSTPONE_MS, _DORMANT_MS = 60_000, 90 * 86_400_000


class Stored(Struct):
    """A schedule's note."""

    saved: SavedSchedule
    owners: list[str] = []  # if it is in code
    recorder: str | None = None  # the worker whose version it is
    recorded_ms: int = 0  # when that started
    dormant_since_ms: int | None = None


def put(work: Work, schedule: Schedule, worker: str | None = None, started_ms: int = 0) -> None:
    """One whose timing is unchanged keeps its next tick."""
    old, living = work.get(f"schedule {schedule.name}", Stored), living_workers(work)
    first_ms = schedule.timing.next_ms(work.now, work.now)
    saved = SavedSchedule(schedule.name, schedule.timing, dict(schedule.task), schedule.payload)
    saved.next_ms, saved.is_in_code = first_ms, worker is not None
    new = Stored(saved, [], worker, started_ms)
    if old:
        _set_tick(work, old.saved, None)
        saved.last_ms, saved.last_id = old.saved.last_ms, old.saved.last_id
        saved.next_ms = old.saved.next_ms if old.saved.timing == schedule.timing else first_ms
        if worker and old.recorder in living and started_ms < old.recorded_ms:
            new = Stored(old.saved, [], old.recorder, old.recorded_ms)
    if worker:
        new.owners = [*(living.intersection(old.owners if old else ()) - {worker}), worker]
    save(work, new)
    if new.saved.next_ms < work.now + 2 * BEAT_MS:
        work.ring_supervisors()


def save(work: Work, stored: Stored) -> None:
    work.put(f"schedule {stored.saved.name}", stored)
    _set_tick(work, stored.saved, True)


def restore(work: Work, saved: SavedSchedule) -> None:
    """For a copy."""
    last_runs.put(work, saved.name, saved.last_run)
    save(work, Stored(replace(saved, last_run=None)))


def with_last_run(work: Work, stored: Stored) -> SavedSchedule:
    return replace(stored.saved, last_run=last_runs.get(work, stored.saved.name))


def remove(work: Work, name: str) -> bool:
    if stored := work.get(f"schedule {name}", Stored):
        _set_tick(work, stored.saved, None)
        work.put(f"schedule {name}", None)
        last_runs.put(work, name, None)
    return stored is not None


def run_now(work: Work, name: str) -> str | None:
    stored = work.get(f"schedule {name}", Stored)
    if not stored or not _is_wanted(stored, living_workers(work)):
        return None
    _add_task(work, stored.saved)
    save(work, stored)
    return stored.saved.last_id


def listing(work: Work, limit: int | None) -> list[ScheduleInfo]:
    """By name. With a limit, only that many of those that tick next."""
    living, ticks = living_workers(work), work.scan("tick ", tuple[int, str], limit or ALL)
    found = (work.get(f"schedule {name}", Stored) for name in sorted(one[1] for _, one in ticks))
    return [with_last_run(work, one).info() for one in found if one and _is_wanted(one, living)]


def next_tick_ms(work: Work) -> int | None:
    return next((at_ms for _, (at_ms, _) in work.scan("tick ", tuple[int, str], 1)), None)


def fire_due(work: Work) -> list[str]:
    """Fire some ticks. Returns complaints about those that it had to put off."""
    complaints, living = [], living_workers(work)
    for _, (at_ms, name) in work.scan("tick ", tuple[int, str], 200):
        if at_ms > work.now or not (stored := work.get(f"schedule {name}", Stored)):
            break
        saved = stored.saved
        _set_tick(work, saved, None)
        if not _is_wanted(stored, living):
            # It was deleted from the code, or its workers are down. If they return, it catches up.
            stored.dormant_since_ms = work.now
            work.put(f"schedule {name}", stored)
            work.set_clock("review", work.now + _DORMANT_MS, "schedule", "", name)
            continue
        try:
            saved.next_ms = saved.timing.next_ms(at_ms, work.now)
        except ConfigError as error:  # such as a time zone that this machine lacks
            complaints.append(f"The schedule {name!r} is put off for a minute: {error}")
            saved.next_ms = work.now + _POSTPONE_MS
        else:
            if saved.task["overlap"] or _make_way(work, saved.last_id):
                _add_task(work, saved)
        save(work, stored)
    return complaints


def review(work: Work, name: str) -> None:
    stored = work.get(f"schedule {name}", Stored)
    if stored and (stored.dormant_since_ms or ALL) + _DORMANT_MS <= work.now:
        remove(work, name)


def _is_wanted(stored: Stored, living: Collection[str]) -> bool:
    return not stored.saved.is_in_code or any(owner in living for owner in stored.owners)


def _set_tick(work: Work, saved: SavedSchedule, is_set: bool | None) -> None:
    work.put(f"tick {ordered(saved.next_ms)} {saved.name}", is_set and (saved.next_ms, saved.name))


def _add_task(work: Work, saved: SavedSchedule) -> None:
    fields = saved.task
    task = adding.new_task(fields["queue"], ord(fields["kind"]), fields, work.now)
    [task.id], task.payload = new_ids(work.now, 1), saved.payload
    task.schedule = saved.name
    work.list_queue(task.queue)
    adding.store(work, task, fields)
    saved.last_ms, saved.last_id = work.now, task.id


def _make_way(work: Work, last_id: str | None) -> bool:
    """Whether the last tick's task is out of the way. One that waits to run again is replaced.

    If an error is why it waits, it fails, by way of a child that calls the hooks.
    """
    last = work.task(last_id or "")
    if not last or last.status in ENDED:
        return True
    if last.status != "scheduled" or not (last.attempts or last.unhandled_since_ms):
        return False
    queueing.withdraw(work, last)
    if last.unhandled_since_ms and last.unhandled:
        ending.fail_unrun(work, last, last.unhandled)
    elif last.failures:
        error = last.errors[-1]
        origin = Cause(causes.id_of(last), error.place)
        verdict = describe_error(
            error.type, error.message, error.traceback, error.class_path, origin=origin
        )
        last.verdict = verdict.decode()
        queueing.enqueue(work, last, at_front=True)
    else:
        ending.finish_unrun(work, last, "cancelled")
    return True
