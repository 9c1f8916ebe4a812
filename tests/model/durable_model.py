"""What should become of a task's steps, waits, messages and children, without a store."""

from collections import defaultdict
from dataclasses import dataclass, field
from itertools import count

from conqueue.lib.steps import kind_in, name_in
from tests.model.groups import Group
from tests.model.model import ENDED, Model, Task

SOON_MS = 60_000  # the only wait that runs out when time passes


@dataclass
class Saved:
    status: str
    value: object = None
    in_ms: int | None = None
    child: str | None = None
    later: tuple | None = None  # a child's latest status and result, after its first
    emits: int = 0  # of its scope, when it was saved


@dataclass
class Durable(Task):
    group: Group | None = None
    parent: "tuple[Durable, str] | None" = None  # and its step
    turn: int = 0  # among the tasks of an ordered key
    failures: int = 0

    steps: dict[str, Saved] = field(default_factory=dict)  # in order
    cursor: int | None = None
    round: int = 0
    respawns: int = 0
    forget: list[str] = field(default_factory=list)  # as its last error says
    emits: dict = field(default_factory=lambda: {"p": 0, "r": 0})
    events: list = field(default_factory=list)
    mail: dict = field(default_factory=lambda: defaultdict(list))  # unread, by name
    message_ids: set = field(default_factory=set)
    children: list[str] = field(default_factory=list)  # that may yet run
    waits: list = field(default_factory=list)  # as the contract's `describe` takes them
    has_news: bool = False  # a child has ended since its steps were loaded


class DurableModel(Model):
    def __init__(self, limits, seen):
        """`seen` is a set, to which it adds the cases that come up."""
        super().__init__(limits)
        self.groups = []
        self.seen = seen
        self._turns = count()

    def add(self, task):
        task.turn = next(self._turns)
        if task.group:
            task.group.unfinished.append(task.id)
        super().add(task)

    def may_be_claimed(self):
        return [
            task
            for task in super().may_be_claimed()
            if self._has_its_turn(task) and not (task.group and task.group.is_being_cancelled)
        ]

    def save(self, task, step_id, step):
        task.steps.pop(step_id, None)
        task.steps[step_id], step.emits = step, task.emits[step_id[0]]
        self._renew_budgets(task)

    def wait(self, task, step_id, in_ms):
        if step_id not in task.steps:
            self.save(task, step_id, Saved("waiting", in_ms=in_ms))
        step = task.steps[step_id]
        was_cancelled, step.status = step.status == "cancelled", "waiting"
        if unread := self._unread_for(task, step_id):
            step.status, step.value = "succeeded", unread.pop(0)
            self.seen.add("a message is received")
        elif step.in_ms == 0:
            self._run_out(step_id, step)
        if step.status != "waiting" and not was_cancelled:
            self._renew_budgets(task)

    def cancel_wait(self, task, step_id):
        step = task.steps[step_id]
        if step.value is not None:
            self.seen.add("a message is put back")
            task.mail[name_in(step_id)].insert(0, step.value)
        step.status, step.value = "cancelled", None

    def spawn(self, task, step_id, child):
        self.save(task, step_id, Saved("waiting", child=child.id))
        task.children.append(child.id)
        child.parent = task, step_id
        if child.group and not child.group.takes_members:
            child.status = "cancelled"
            self._tell_parent(child)
        else:
            self.add(child)

    def save_cursor(self, task, value, dropped):
        for step_id in dropped:
            del task.steps[step_id]
        task.cursor, task.round, task.emits["r"] = value, task.round + 1, 0
        self._renew_budgets(task)

    def send(self, task, name, value, message_id):
        if task.status == "purged":
            return "unknown"
        if (name, message_id) in task.message_ids:
            self.seen.add("a message is repeated")
            return "repeated"
        if task.cancelled or task.status in ENDED:
            return "cancelled" if task.cancelled else task.status
        if message_id:
            task.message_ids.add((name, message_id))
        task.mail[name].append(value)
        self._look_again(task, "wakes a task")
        return "sent"

    def leave(self, task, claim, waits):
        """The outcome "wait"."""
        if task.claim is not claim or task.cancelled:
            return self.settle(task, claim, "interrupt")
        self._acquit(task)
        task.claim, task.status, task.waits = None, "waiting", waits
        task.keeps_its_place = bool(task.key and self.limits.get("ordered"))
        return self._look_again(task, "is ahead of the outcome")

    def may_wake_early(self, task):
        """A store may count the children that end, and not look at which they are."""
        return task.has_news and any(wait.steps[0].child for wait in task.waits)

    def wake(self, task):
        if task.keeps_its_place:
            self.seen.add("a task wakes with its ordered key")
        task.status, task.keeps_its_place = "queued", False

    def settle(self, task, claim, verb, result=None, forget=()):
        counts = task.claim is claim and not task.cancelled
        super().settle(task, claim, verb, result)
        if counts and verb in ("retry", "fail", "crash"):
            task.forget = [*forget] if verb != "crash" else []
        if counts and verb == "retry":
            task.failures += 1
            self._forget_exceptions(task)

    def pass_time(self, timeouts):
        self.promote()
        for task in self.with_status("waiting"):
            for step_id in (step.id for wait in task.waits for step in wait.steps):
                kind, step = kind_in(step_id), task.steps[step_id]
                if step.in_ms == SOON_MS and (timeouts or kind == "sleep"):
                    self.seen.add(f"a {kind} runs out")
                    self._run_out(step_id, step)
                    self.wake(task)
        for group in self.groups:
            if timeouts and group.is_open and group.runs_out:
                self.seen.add("a group is abandoned")
                group.close("abandoned")

    def cancel(self, task):
        if has_effect := super().cancel(task):
            self._cancel_children(task)
        return has_effect

    def cancel_group(self, group):
        if not group.takes_members:
            return False
        group.close("cancelled")
        for task_id in [*group.unfinished]:
            self.seen.add("a member is cancelled with its group")
            self.cancel(self.tasks[task_id])
        return True

    def retry(self, task, from_step=None):
        if not super().retry(task):
            return False
        task.failures, task.turn = 0, next(self._turns)
        if task.group:
            self.seen.add(f"a member is retried {'in' if task.group.takes_members else 'after'} it")
            task.group.note_retry(task.id)
        if from_step:
            self._forget_from(task, from_step)
        self._forget_exceptions(task)
        return True

    def delete(self, task):
        if is_failed := task.status == "failed":
            task.was_failed = True
            self.end(task, "purged")
        return is_failed

    def end(self, task, status):
        super().end(task, status)
        if task.parent:
            self._tell_parent(task)
        if task.group:
            task.group.note_end(task.id, status)
        if status == "cancelled":
            self._cancel_children(task)

    def _has_its_turn(self, task):
        if not (task.key and self.limits.get("ordered")):
            return True
        unended = (one for one in self.tasks.values() if one.status not in ENDED)
        return task.turn == min(one.turn for one in unended if one.key == task.key)

    def _renew_budgets(self, task):
        if task.failures or task.crashes:
            self.seen.add("budgets are renewed")
        task.failures = task.crashes = 0
        self._acquit(task)

    def _unread_for(self, task, step_id):
        return task.mail[name_in(step_id)] if kind_in(step_id) == "receive" else []

    def _run_out(self, step_id, step):
        step.status = "succeeded" if kind_in(step_id) == "sleep" else "timed_out"

    def _look_again(self, task, case):
        for wait in task.waits if task.status == "waiting" else ():
            statuses = {task.steps[step.id].status for step in wait.steps}
            has_failed = wait.ends_at_a_failure and statuses - {"waiting", "succeeded"}
            has_mail = self._unread_for(task, wait.steps[0].id)
            if has_mail or has_failed or "waiting" not in statuses:
                self.seen.add(f"{'a message' if has_mail else 'a child'} {case}")
                return self.wake(task)
        return None

    def _tell_parent(self, child):
        parent, step_id = child.parent
        if child.id in parent.children and child.status != "failed":
            parent.children.remove(child.id)
        step = parent.steps.get(step_id)
        if not step or step.child != child.id:
            return
        outcome = "cancelled" if child.status == "purged" else child.status, child.result
        if step.status == "waiting":
            step.status, step.value = outcome
            parent.has_news = True
            self._look_again(parent, "wakes a task")
        else:
            step.later = outcome

    def _cancel_children(self, task):
        children, task.children = task.children, []
        for child in children:
            self.seen.add("a child is cancelled with its parent")
            self.cancel(self.tasks[child])

    def _forget_from(self, task, name):
        self.seen.add("a task is retried from a step")
        step_ids = [*task.steps]
        dropped = step_ids[[*map(name_in, step_ids)].index(name) :]
        task.emits[dropped[0][0]] = task.steps[dropped[0]].emits
        if dropped[0][0] == "p":
            dropped = [one for one in step_ids if one in dropped or one[0] == "r"]
            task.cursor, task.emits["r"] = None, 0
        for step in [*map(task.steps.pop, dropped)]:
            if step.child and step.status == "waiting":
                self.cancel(self.tasks[step.child])

    def _forget_exceptions(self, task):
        for step_id in task.forget:
            step = task.steps.get(step_id)
            if not step or step.status in ("waiting", "succeeded"):
                continue
            (status, result), step.later = step.later or (step.status, None), None
            if step.child and status == "succeeded":
                step.status, step.value = status, result
            elif step.child and status == "failed":
                self.seen.add("a child is retried with its parent")
                step.status = "waiting"
                self.retry(self.tasks[step.child])
            else:
                self.seen.add("an exception is forgotten")
                task.respawns += bool(step.child)
                del task.steps[step_id]
