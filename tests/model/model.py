"""What should become of each task, worked out without a store."""

from dataclasses import dataclass, field

CRASH_RETRIES = 1
ENDED = ("succeeded", "failed", "cancelled", "expired", "purged")


@dataclass
class Task:
    id: str
    key: str | None = None
    unique: str | None = None
    delayed: bool = False
    expires: bool = False
    parents: list[str] = field(default_factory=list)
    allow_failure: bool = False
    priority: int = 0
    data: object = None

    has_started: bool = False
    was_a_parent: bool = False
    follows: str | None = None  # as a debounced follow-up
    status: str = "queued"
    claim: object = None
    cancelled: bool = False  # while it was claimed
    keeps_its_place: bool = False
    crashes: int = 0
    deaths: int = 0  # for which it was not charged
    company: int | None = None  # while it is a suspect
    alone_in_its_worker: bool = False
    cleared: bool = False
    was_failed: bool = False  # when it was purged
    pending: list[str] = field(default_factory=list)
    result: object = None


class Model:
    def __init__(self, limits):
        self.tasks = {}
        self.limits = limits
        self.endings = []  # each an id, a status and a result
        self.solved = False  # a suspect has been found at fault since the last beat
        self._unique = {}
        self._last_edits = {}  # by key, a failed task that no debounced add has come after

    def holder_of(self, key, unique):
        return self._unique.get((key, unique))

    def add(self, task):
        self.tasks[task.id] = task
        if task.unique:
            self._unique[task.key, task.unique] = task.id
        self._wait_or_go(task)

    def debounce(self, task):
        """Returns the id that the add gives."""
        holder = self.tasks.get(self.holder_of(task.key, task.unique))
        self._last_edits.pop(task.key, None)
        # A store may take it for a parent for a while after it was one.
        may_circle = holder and task.parents and holder.was_a_parent and task.id != holder.id
        is_held = holder and task.parents and self._has_dependents(holder)
        if holder and not (
            holder.has_started or holder.status == "running" or may_circle or is_held
        ):
            for name in ("delayed", "parents", "allow_failure", "priority", "data"):
                setattr(holder, name, getattr(task, name))
            self._wait_or_go(holder)
            return holder.id
        task.follows = holder and holder.id
        self.add(task)
        return task.id

    def urgency(self, task):
        """An ordered key's first task goes when the most urgent of them would."""
        if not (task.key and self.limits.get("ordered")):
            return task.priority
        queued = self.with_status("queued")
        return max(one.priority for one in queued if one.key == task.key and not one.company)

    def may_be_claimed(self):
        cap = 1 if self.limits.get("ordered") else self.limits.get("max_running_per_key", 99)
        queued = self.with_status("queued")
        return [t for t in queued if t.company or not t.key or self.slots(t.key) < cap]

    def slots(self, key):
        return sum(
            t.key == key and (t.status == "running" or t.keeps_its_place or t.company is not None)
            for t in self.tasks.values()
        )

    def with_status(self, *statuses):
        return [task for task in self.tasks.values() if task.status in statuses]

    def held_by(self, claim):
        return [task for task in self.tasks.values() if task.claim is claim]

    def start(self, task, claim):
        task.status, task.claim = "running", claim

    def settle(self, task, claim, verb, result=None):
        if task.claim is not claim:
            return  # a stale owner changes nothing
        task.claim = None
        task.expires &= verb == "hand_back"
        task.has_started |= verb != "hand_back"
        if verb == "crash":
            self.solved |= bool(task.company and not task.crashes and not task.cancelled)
            task.crashes, task.company = task.crashes + 1, 1
        if task.cancelled or verb == "cancel":
            self.end(task, "cancelled")
        elif verb == "succeed":
            task.result = result
            self.end(task, "succeeded")
        elif verb == "fail" or task.crashes > CRASH_RETRIES:
            self.end(task, "failed")
        elif verb in ("retry", "later"):
            self._acquit(task)
            task.status = "scheduled"
            task.keeps_its_place = bool(task.key and self.limits.get("ordered"))
        else:
            task.status = "queued"

    def die(self, task, claim, company, whole_worker, only):
        """Its child, which is its worker's only one, died with `company` tasks."""
        isolated = task.company == 1 and task.alone_in_its_worker
        if isolated or (only and task.deaths) if whole_worker else company == 1:
            return self.settle(task, claim, "crash")
        task.deaths += 1
        if task.deaths > (2 if whole_worker else 1):
            task.company = -(-min(task.company or company, company) // (4 if claim.serial else 2))
            task.alone_in_its_worker |= whole_worker and (claim.serial or task.company == 1)
        return self.settle(task, claim, "interrupt")

    def children_for_suspects(self):
        return sum(1 / task.company for task in self.with_status("queued") if task.company)

    def clear_suspects(self):
        for task in self.with_status("queued"):
            if task.company and not task.crashes and not task.cleared:
                task.cleared = True
                self._acquit(task)

    def cancel(self, task):
        if task.status in ENDED or task.cancelled:
            return False
        if task.status == "running":
            task.cancelled = True
            self._free_unique(task)
        else:
            self.end(task, "cancelled")
        return True

    def retry(self, task):
        if task.status != "failed":
            return False
        if task.unique == "d" and self._last_edits.get(task.key) != task.id:
            task.status, task.was_failed = "cancelled", True
            return True
        self._last_edits = {k: one for k, one in self._last_edits.items() if one != task.id}
        task.crashes, task.cleared, task.status = 0, False, "queued"
        if task.unique:
            self._unique.setdefault((task.key, task.unique), task.id)
        if task.pending:
            self._wait_or_go(task)
        return True

    def delete(self, task):
        if task.status != "failed":
            return False
        task.was_failed = True
        self.end(task, "purged")
        return True

    def run_now(self, task):
        if task.status != "scheduled":
            return False
        task.status, task.keeps_its_place, task.delayed = "queued", False, False
        return True

    def promote(self):
        for task in self.with_status("scheduled"):
            self.run_now(task)

    def end(self, task, status):
        if status != "purged" or not task.was_failed:
            reported = "cancelled" if status == "purged" else status
            self.endings.append((task.id, reported, task.result))
        task.status, task.keeps_its_place, task.expires = status, False, False
        self._acquit(task)
        self._free_unique(task)
        if task.unique == "d":
            self._leave_chain(task)
        for dependent in self.with_status("waiting"):
            if task.id in dependent.pending:
                self._hear(dependent, task)

    def _leave_chain(self, task):
        after = next((one for one in self.tasks.values() if one.follows == task.id), None)
        if after:
            after.follows = task.follows
            self._go_if_free(after)
        elif task.follows:
            self._unique.setdefault((task.key, task.unique), task.follows)
        if task.status == "failed" and not after:
            self._last_edits.setdefault(task.key, task.id)
        task.follows = None

    def _has_dependents(self, task):
        unfinished = self.with_status("waiting", "scheduled", "queued", "running", "failed")
        return any(task.id in one.parents for one in unfinished)

    def _acquit(self, task):
        task.deaths, task.company, task.alone_in_its_worker = 0, None, False

    def _wait_or_go(self, task):
        task.pending = list(task.parents)
        task.status = "waiting"
        self._go_if_free(task)
        for parent in map(self.tasks.get, task.parents):
            parent.was_a_parent = True
            if parent.status in ENDED:
                self._hear(task, parent)

    def _hear(self, task, parent):
        if task.status != "waiting":
            return
        if parent.status != "succeeded" and not task.allow_failure:
            self.end(task, "failed")
            return
        task.pending.remove(parent.id)
        self._go_if_free(task)

    def _go_if_free(self, task):
        if task.status == "waiting" and not (task.pending or task.follows):
            task.status = "scheduled" if task.delayed else "queued"

    def _free_unique(self, task):
        if self.holder_of(task.key, task.unique) == task.id:
            del self._unique[task.key, task.unique]
