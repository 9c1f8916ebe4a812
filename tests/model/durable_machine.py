"""Drives durable tasks and groups through the store's contract, with mishaps, beside their model.

A race takes many moves on one task, which Hypothesis seldom draws. So each run has a plain seed,
and a failure lists its moves.
"""

import random
from collections import Counter
from contextlib import nullcontext
from itertools import count

import pytest

from conqueue import Conqueue, GroupEnded
from conqueue.lib.codec import decode, dump
from conqueue.lib.records import LISTED
from conqueue.lib.steps import name_in
from conqueue.testing.contract.driver import ERROR, TTL_MS, Driver, ids, outcomes, successes
from tests.model.attempts import NAMES, NEVER_MS, Attempt, as_modelled
from tests.model.durable_model import SOON_MS, Durable, DurableModel
from tests.model.groups import Group
from tests.model.machine import EXAMPLES
from tests.model.model import CRASH_RETRIES, ENDED
from tests.support.settings import configuration

LIMITS = [{}, {"ordered": True}, {"max_running_per_key": 1}]
MOVES = {
    "claim": 16,
    "call": 34,
    "wait": 12,
    "settle": 11,
    "send": 8,
    "pass_time": 4,
    "add": 3,
    "retry": 5,
    "cancel": 1,
    "delete": 1,
    "lose_a_child": 1,
    "act_on_a_group": 3,
}
CALLS = {"save": 3, "sleep": 2, "receive": 4, "spawn": 4, "emit": 1, "save_cursor": 1, "confirm": 1}
CALLS["cancel_wait"] = 1
VERBS = {"succeed": 4, "fail": 5, "retry": 3, "crash": 2, "interrupt": 1, "later": 1, "cancel": 1}

# The runs prove nothing about a case that does not come up in them.
CASES = {
    *(f"stale {call}" for call in ("load", *CALLS)),
    *(f"a {one} wakes a task" for one in ("message", "child")),
    *(f"a {one} is ahead of the outcome" for one in ("message", "child")),
    *("a message is received", "a message is repeated", "a sleep runs out", "a receive runs out"),
    *("a task wakes with its ordered key", "budgets are renewed", "an exception is forgotten"),
    *("a child is cancelled with its parent", "a child is retried with its parent"),
    *("a task is retried from a step", "a group is abandoned", "a member is not new"),
    *("a member is retried in it", "a member is retried after it"),
    *("a member is cancelled with its group", "a message is put back"),
}


def run(harness):
    """Returns the cases that came up."""
    seen = set()
    for seed in range(EXAMPLES // 2):
        machine = Machine(harness, seed, seen)
        try:
            for _ in range(150):
                machine.move()
            machine.finish()
        except BaseException as error:
            error.add_note(f"Seed {seed}, after: {', '.join(machine.moves)}")
            raise
        finally:
            machine.client.close()
    return seen


class Machine:
    def __init__(self, harness, seed, seen):
        self.harness, self.chance, self.values = harness, random.Random(seed), count(1)
        self.app = Conqueue(configuration(**harness.start_afresh(), CRASH_RETRIES=CRASH_RETRIES))
        harness.allow_wake_ups(seed % 2 == 0)
        limits = LIMITS[seed % len(LIMITS)]
        self.model = DurableModel(limits, seen)
        self.children = [
            Driver(self.app, "worker0.1", limits={"jobs": limits} if limits else {}),
            Driver(self.app, "worker1.1", serial=False),
        ]
        self.client, self.store = self.app.client(), self.children[0].store
        self.attempts = []  # stale ones too
        self.moves = []
        self._as_checked = {}
        with harness.mishaps(twice=True):
            self._open_group()
        for _ in range(3):
            self.add()

    def move(self):
        self.moves.append(name := self._weighted(MOVES))
        odds = {"act_on_a_group": 0.4, "call": 0.25, "send": 0.15}.get(name, 0.05)  # they are slow
        with self.harness.mishaps(twice=True) if self._happens(odds) else nullcontext():
            getattr(self, name)()
        self._check()

    def add(self):
        key, group = self.chance.choice([None, "a", "a"]), self.any_group()
        unique = self.chance.choice([None, "u"]) if group else None
        if group and not group.takes_members:
            with pytest.raises(GroupEnded):
                self.client.add_task("jobs", group=group)
            return
        added = self.client.add_task("jobs", key=key, group=group, unique=unique)
        if unique and (key, unique) in group.holders:
            assert added.id == group.holders[key, unique]
            self.model.seen.add("a member is not new")
            return
        assert added.id not in self.model.tasks
        self.model.add(Durable(added.id, key, group=group))
        if unique:
            group.holders[key, unique] = added.id

    def claim(self):
        child = self.chance.choice(self.children)
        batch = child.claim(self.chance.randint(1, 2))
        for index, task in enumerate(map(self.model.tasks.get, ids(batch) if batch else ())):
            assert task in self.model.may_be_claimed()
            details = batch.details.get(index)
            found = details and (details.failures, details.crashes, decode(details.cursor or "0"))
            assert (found or (0, 0, 0)) == (task.failures, task.crashes, task.cursor or 0)
            self.attempts.append(attempt := Attempt(self, task, child, batch, index))
            self.model.start(task, attempt)
            if self._happens(0.7):
                attempt.call("load")
        if not self._note_dropped() and not batch:
            assert not self.model.may_be_claimed(), "a task that could run was not claimed"

    def call(self):
        if attempt := self._any_attempt():
            self.moves[-1] = name = self._weighted(CALLS)
            attempt.call(name)

    def wait(self):
        attempt = self._any_attempt()
        waits, body = attempt.some_waits() if attempt else ([], b"")
        if waits:
            self._report(attempt, outcomes(attempt.batch, "wait", 0, body, attempt.only))
            self.model.leave(attempt.task, attempt, waits)

    def settle(self):
        if not (attempt := self._any_attempt()):
            return
        self.moves[-1] = verb = self._weighted(VERBS)
        batch, result = attempt.batch, next(self.values)
        forget = attempt.exceptions() if verb != "crash" and self._happens(0.7) else []
        if verb == "succeed":
            self._report(attempt, successes(batch, result, attempt.only))
        else:
            error = dump(decode(ERROR) | {"forget": forget})
            self._report(attempt, outcomes(batch, verb, SOON_MS, error, attempt.only))
        self.model.settle(attempt.task, attempt, verb, result, forget)

    def send(self):
        task, value = self._any_task("running", "waiting"), next(self.values)
        name, message_id = self.chance.choice(NAMES), self.chance.choice([None, "once"])
        sent = self.store.send(task.id, name, dump(value), message_id)
        assert sent == self.model.send(task, name, value, message_id)

    def pass_time(self):
        self.children[0].catch_up(2 * SOON_MS, timeouts=(timeouts := self._happens(0.5)))
        self.model.pass_time(timeouts)

    def retry(self):
        task = self._any_task("failed")
        names = [*map(name_in, task.steps)] if self._happens(0.3) else []
        from_step = self.chance.choice(names or [None])
        assert self.store.retry(task.id, from_step) == self.model.retry(task, from_step)

    def cancel(self):
        task = self._any_task("running", "waiting")
        assert self.client.handle(task.id).cancel() == self.model.cancel(task)

    def delete(self):
        task = self._any_task("failed")
        assert self.store.delete(task.id) == self.model.delete(task)

    def lose_a_child(self):
        (child := self.chance.choice(self.children)).replace_child()
        for attempt in self.attempts:
            if attempt.child is child:
                self.model.settle(attempt.task, attempt, "interrupt")

    def act_on_a_group(self):
        group = self.chance.choice(self.model.groups[-2:])
        if self._happens(0.2):
            assert self.client.handle(group.id).cancel() == self.model.cancel_group(group)
        else:
            assert self.store.close_group(group.id) == (group.stopped != "abandoned")
            group.close()
        if self._happens(0.5):
            self._open_group()

    def any_group(self):
        return self.chance.choice([None, None, *self.model.groups[-2:]])

    def finish(self):
        self._as_checked.clear()
        self._check()
        for child in self.children:
            child.leave()
        self.client.queue("jobs").purge()
        last = Driver(self.app, "last.1")
        last.catch_up(2 * NEVER_MS, timeouts=True)
        last.leave()
        assert self.harness.leftovers() == []

    def _check(self):
        model, places = self.model, self.harness.places()
        for task in model.with_status("waiting"):
            if model.may_wake_early(task) and places.get(task.id) == ["queued"]:
                model.wake(task)
        assert places == {task.id: [task.status] for task in model.with_status(*LISTED)}
        if model.limits:
            assert Counter(self.harness.slots()) == Counter({k: model.slots(k) for k in "ab"})
        for task in model.tasks.values():
            status = "cancelled" if task.cancelled else task.status
            steps = [(name_in(one), *rest) for one, *rest in as_modelled(task)]
            if self._has_changed(task.id, expected := (status, task.result, steps, [*task.events])):
                assert self._read(task.id) == (None if task.status == "purged" else expected)
        for group in model.groups:
            if self._has_changed(group.id, group.stats()):
                assert self.store.count_group(group.id) == group.stats()

    def _has_changed(self, one, expected):
        """Reading all after each move is too slow. `finish` finds what has changed by itself."""
        earlier, self._as_checked[one] = self._as_checked.get(one), expected
        return earlier != expected

    def _read(self, task_id):
        if not (info := self.store.get(task_id)):
            return None
        events, is_over = self.store.read_stream(task_id, 0)
        assert [event.offset for event in events] == [*range(1, len(events) + 1)]
        assert is_over == (info.status in ENDED)
        steps = [(step.name, step.status, step.value, step.child_id) for step in info.steps]
        return info.status, info.result, steps, [event.data for event in events]

    def _note_dropped(self):
        """A claim cancels any member that it meets of a group that is being cancelled."""
        dropped = [
            task
            for task in self.model.with_status("queued")
            if task.group and task.group.is_being_cancelled
            if self.store.get(task.id).status == "cancelled"
        ]
        for task in dropped:
            self.model.cancel(task)
        return dropped

    def _report(self, attempt, report):
        if attempt.lease != attempt.child.lease or self._happens(0.2):
            attempt.child.runner.held.discard((report.claim, attempt.task.id))
            attempt.child.settle_as_supervisor(report, attempt.lease)
        else:
            attempt.child.deliver(report)

    def _open_group(self):
        runs_out = self._happens(0.3)
        group_id = self.store.open_group(SOON_MS if runs_out else NEVER_MS, TTL_MS)
        self.model.groups.append(Group(group_id, runs_out))

    def _any_attempt(self):
        current = [attempt for attempt in self.attempts if attempt.is_current]
        among = current if self._happens(0.85) else self.attempts[-6:]
        return self.chance.choice(among) if among else None

    def _any_task(self, *statuses):
        likely = self.model.with_status(*statuses) if self._happens(0.9) else []
        return self.chance.choice(likely or [*self.model.tasks.values()])

    def _weighted(self, weights):
        return self.chance.choices([*weights], [*weights.values()])[0]

    def _happens(self, odds):
        return self.chance.random() < odds
