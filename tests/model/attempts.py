"""One attempt's durable calls, each made on the store and on the model."""

import pytest
from msgspec.structs import replace

from conqueue.lib.codec import dump
from conqueue.lib.steps import Step, Wait, describe, kind_in, step_id
from conqueue.store.contract import ClaimLost
from conqueue.testing.contract.driver import ERROR, spawn
from tests.model.durable_model import SOON_MS, Durable, Saved

NEVER_MS = 1000 * SOON_MS
NAMES = ("x", "y z")


def as_modelled(task):
    """Its steps, as `as_read` gives them."""
    return [(one, step.status, step.value, step.child) for one, step in task.steps.items()]


def as_read(steps):
    return [(step.id, step.status, describe(step).value, step.child) for step in steps]


class Attempt:
    """Like a handler, it knows only what it has loaded and saved, and not that it is stale."""

    def __init__(self, machine, task, child, batch, index):
        self.task, self.child, self.batch = task, child, batch
        self.lease, self.only = child.lease, slice(index, index + 1)
        self.steps = None  # until they are loaded
        self._machine, self._model, self._chance = machine, machine.model, machine.chance
        self._store = child.steps(batch, index)

    @property
    def is_current(self):
        return self.task.claim is self

    def call(self, name):
        """Each method asks the store first, so a refusal leaves the model as it was."""
        method = self.load if self.steps is None else getattr(self, name)
        if self.is_current and not self.task.cancelled:
            return method()
        with pytest.raises(ClaimLost) as lost:
            method()
        assert lost.value.is_cancelled == self.is_current
        self._model.seen.add(f"{'cancelled' if self.is_current else 'stale'} {method.__name__}")
        return None

    def load(self):
        history, task = self._store.load(), self.task
        assert as_read(history.steps.values()) == as_modelled(task)
        assert (history.round, history.respawns) == (task.round, task.respawns)
        assert {"p": 0, "r": 0} | history.emits == task.emits
        self.steps, task.has_news = history.steps, False

    def confirm(self):
        self._store.confirm()

    def save(self):
        has_failed, value = self._chance.random() < 0.25, next(self._machine.values)
        status, one = "failed" if has_failed else "succeeded", self._new_id("step")
        if has_failed:
            one = self._chance.choice([one, *self._ids("failed", "step")])
        self._store.save(step := Step(one, status, ERROR if has_failed else dump(value)), 0)
        self._model.save(self.task, one, Saved(status, None if has_failed else value))
        self.steps[one] = step

    def sleep(self):
        self._wait("sleep", [0, SOON_MS, SOON_MS, NEVER_MS])

    def receive(self):
        self._wait("receive", [None, None, 0, SOON_MS, SOON_MS])

    def cancel_wait(self):
        """As a coroutine's that is cancelled just as its call returns."""
        one = self._wait("receive", [None])
        self._store.cancel_wait(one)
        self._model.cancel_wait(self.task, one)
        self.steps[one] = replace(self.steps[one], status="cancelled")

    def spawn(self):
        key, group = self._chance.choice([None, None, "b"]), self._machine.any_group()
        seed, one = str(next(self._machine.values)), self._new_id("spawn")
        self.steps[one] = step = spawn(self._store, one, seed, key=key, group=group)
        self._model.spawn(self.task, one, Durable(step.child, key, group=group))

    def emit(self):
        scope, value = self._chance.choice([None, "p", "r"]), next(self._machine.values)
        self._store.emit(dump(value), 1, scope, self.task.emits.get(scope, 0) + 1)
        self.task.events.append(value)
        if scope:
            self.task.emits[scope] += 1

    def save_cursor(self):
        dropped, value = [one for one in self.steps if one[0] == "r"], next(self._machine.values)
        self._store.save_cursor(dump(value), [*dropped, "r"])
        self._model.save_cursor(self.task, value, dropped)
        for one in dropped:
            del self.steps[one]

    def some_waits(self):
        """With their description. Skipping time ends only the first that is due, so one may be."""
        waiting = [step for step in (self.steps or {}).values() if step.status == "waiting"]
        chosen = self._chance.sample(waiting, min(len(waiting), self._chance.randint(1, 3)))
        soon = [s for s in chosen if s.due_ms and s.due_ms - s.started_ms == SOON_MS]
        waits = [Wait([step]) for step in chosen if not step.child and step not in soon[1:]]
        if children := [step for step in chosen if step.child]:
            waits.append(Wait(children, ends_at_a_failure=self._chance.random() < 0.5))
        return waits, waits and self._store.describe(waits)

    def exceptions(self):
        return [one for one, s in (self.steps or {}).items() if s.status != "succeeded"]

    def _wait(self, kind, times_ms):
        one = self._chance.choice(
            [self._new_id(kind), *self._ids("waiting", kind), *self._ids("cancelled", kind)]
        )
        step = self._store.wait(one, in_ms := self._chance.choice(times_ms), None)
        self._model.wait(self.task, one, in_ms)
        assert as_read([step])[0] in as_modelled(self.task)
        assert step.due_ms == self.steps.get(one, step).due_ms, "its time has started again"
        self.steps[one] = step
        return one

    def _ids(self, status, kind):
        return [one for one, s in self.steps.items() if (s.status, kind_in(one)) == (status, kind)]

    def _new_id(self, kind):
        scope, name = self._chance.choice("ppr"), self._chance.choice(NAMES)
        candidates = (step_id(scope, kind, count, name) for count in range(len(self.steps) + 1))
        return next(one for one in candidates if one not in self.steps)
