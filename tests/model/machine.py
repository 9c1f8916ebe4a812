"""Drives a store through its contract in random order, with mishaps, beside a model of it."""

import os
import random
from collections import Counter
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from operator import itemgetter

from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)
from pytest import approx

from conqueue import Conqueue, TaskNotFound
from conqueue.lib.codec import dump
from conqueue.lib.outcomes import Outcome, Report
from conqueue.lib.records import FINISHED, LISTED
from conqueue.store.contract import Claimed
from conqueue.testing.contract.driver import (
    DEATH,
    ERROR,
    TTL_MS,
    Driver,
    Hooked,
    ids,
    outcomes,
    successes,
)
from conqueue.testing.contract.test_searching import a_moment_between, scanned_ids
from tests.model.model import CRASH_RETRIES, Model, Task
from tests.support.settings import configuration

EXAMPLES = int(os.environ.get("MODEL_EXAMPLES", 80))
MINUTE_MS = 60_000
LIMITS = [{}, {"max_running_per_key": 2}, {"ordered": True}, {"max_running": 3}]
VERBS = ["succeed"] * 3 + ["retry", "later", "fail", "hand_back", "interrupt", "cancel", "crash"]
PRIORITIES = [0, 0, 5, -5]
twice, pick, children = st.booleans(), st.integers(0, 50), st.integers(0, 2)


def run(harness, *, shrink=False):
    seeded = settings(
        max_examples=EXAMPLES,
        stateful_step_count=25,
        derandomize=True,
        deadline=None,
        phases=[Phase.generate, *[Phase.shrink] * shrink],
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(lambda: Machine(harness), settings=seeded)


@dataclass(eq=False)
class Claim:
    child: Driver
    lease: str
    batch: Claimed
    serial: bool


class Machine(RuleBasedStateMachine):
    def __init__(self, harness):
        super().__init__()
        self.harness, self.mishaps = harness, harness.mishaps
        self.app = Conqueue(configuration(**harness.start_afresh(), CRASH_RETRIES=CRASH_RETRIES))
        self.client = self.app.client()
        self.claims = []  # stale ones too
        self.results = 0

    @initialize(
        limits=st.sampled_from(LIMITS),
        has_wake_ups=st.booleans(),
        hooked=st.booleans(),
        serial=st.booleans(),
        has_settled=st.booleans(),
    )
    def start_busy(self, limits, has_wake_ups, hooked, serial, has_settled):
        """Hypothesis leaves out some rules in each run, so none may depend on another for work."""
        self.harness.allow_wake_ups(has_wake_ups)
        self.model = Model(limits)
        self.children = [
            Driver(self.app, "worker0.1", limits={"jobs": limits} if limits else {}),
            Driver(self.app, "worker1.1", serial=False),
            Driver(self.app, "worker2.1", serial=serial),
        ]
        self.hooks = Hooked(self.app, "hooks.1") if hooked else None
        self.endings = []
        self._add_unique()
        for key in ("a", None, "b"):
            self.add_plain(4, key, twice=False)
        self.claim(0, 3, reply_is_lost=False)
        if has_settled:  # a part of a claim, and then the same part again: chance seldom does that
            for verbs in (["succeed", "hand_back"], ["fail", "fail"]):
                self.settle(0, verbs, by_supervisor=True, twice=False)
            self.act_on_a_task(0, "retry", twice=False)

    @rule(seed=st.integers(0, 2**32))
    def work(self, seed):
        """A few claims and settles, which are the commonest steps and have the most cases."""
        chance = random.Random(seed)
        for _ in range(3):
            coins = [chance.random() < odds for odds in (0.1, 0.5, 0.3)]
            if chance.random() < 0.25:
                self._add_unique()
            else:
                key, priority = chance.choice([None, "a", "b"]), chance.choice(PRIORITIES)
                self.add_each([(key, priority)], twice=False)
            if chance.random() < 0.4:
                self.add_debounced(chance.choice([None, "a"]), 0, 0, parent=None, twice=False)
            self.claim(chance.randrange(3), chance.randint(1, 4), coins[0])
            self.settle(chance.randrange(4), chance.choices([*VERBS, None, None], k=4), *coins[1:])

    @rule(count=st.integers(1, 4), key=st.sampled_from([None, "a", "b"]), twice=twice)
    def add_plain(self, count, key, twice):
        with self.mishaps(twice):
            for task in self.client.add_tasks("jobs", range(count), key=key):
                self.model.add(Task(task.id, key))

    @rule(
        items=st.lists(
            st.tuples(st.sampled_from([None, "a", "b"]), st.sampled_from(PRIORITIES)), max_size=4
        ),
        twice=twice,
    )
    def add_each(self, items, twice):
        with self.mishaps(twice):
            added = self.client.add_tasks("jobs", items, key=itemgetter(0), priority=itemgetter(1))
        for task, (key, priority) in zip(added, items, strict=True):
            self.model.add(Task(task.id, key, priority=priority))

    @rule(
        key=st.sampled_from([None, "a"]),
        wait=st.sampled_from([0, 60]),
        priority=st.sampled_from(PRIORITIES),
        parent=st.none() | pick,
        twice=twice,
    )
    def add_debounced(self, key, wait, priority, parent, twice):
        known = [t.id for t in self.model.with_status("waiting", "queued", "running")]
        parents = [known[parent % len(known)]] if known and parent is not None else []
        self.results += 1
        options = {"key": key, "priority": priority, "depends_on": parents, "keep_payload": True}
        with self.mishaps(twice):
            added = self.client.add_task("jobs", self.results, unique="d", debounce=wait, **options)
        task = Task(added.id, key, "d", wait > 0, parents=parents, priority=priority)
        for one in parents:
            self.model.tasks[one].was_a_parent = True
        task.data, is_new = self.results, added.id not in self.model.tasks
        assert (added.id, added.is_new) == (self.model.debounce(task), is_new)
        assert self.model.tasks[added.id].data == self.results

    @rule(
        key=st.sampled_from([None, "a"]),
        unique=st.sampled_from([None, "u"]),
        timing=st.sampled_from(["now", "delayed", "expires"]),
        parents=st.lists(pick, max_size=2),
        allow_failure=st.booleans(),
        twice=twice,
    )
    def add_with_options(self, key, unique, timing, parents, allow_failure, twice):
        known = [task.id for task in self.model.tasks.values() if task.status != "purged"]
        parents = list(dict.fromkeys(known[n % len(known)] for n in parents if known))
        # A task that fails leaves its dependents to expire first or not, so only leaves expire.
        expires = timing == "expires" and not parents
        options = {"key": key, "unique": unique, "depends_on": parents, "meta": {}}
        options |= {"delay": 60 * (timing == "delayed"), "expires": 7200 if expires else None}
        with self.mishaps(twice):
            added = self.client.add_task(
                "jobs", allow_failure=allow_failure and bool(parents), **options
            )
        for one in parents:  # even if the add merges
            self.model.tasks[one].was_a_parent = True
        if holder := self.model.holder_of(key, unique):
            assert added.id == holder
        else:
            assert added.id not in self.model.tasks
            self.model.add(
                Task(added.id, key, unique, timing == "delayed", expires, parents, allow_failure)
            )

    @rule(child=children, count=st.integers(1, 4), reply_is_lost=twice)
    def claim(self, child, count, reply_is_lost):
        child = self.children[child]
        with self.mishaps(reply_is_lost):
            batch = child.claim(count)
        if batch:
            self.claims.append(claim := Claim(child, child.lease, batch, child.runner.serial))
            for task in map(self.model.tasks.get, ids(batch)):
                assert task in self.model.may_be_claimed()
                if not task.company:
                    rivals = [one for one in self.model.may_be_claimed() if not one.company]
                    assert self.model.urgency(task) == max(map(self.model.urgency, rivals))
                assert len(batch.tickets) <= min(task.company or count, count)
                self.model.start(task, claim)
        elif len(self.model.with_status("running")) < self.model.limits.get("max_running", 999):
            assert not self.model.may_be_claimed(), "a task that could run was not claimed"

    @precondition(lambda self: self.claims)
    @rule(
        claim=pick,
        verbs=st.lists(st.sampled_from([*VERBS, None]), min_size=4, max_size=4),
        by_supervisor=st.booleans(),
        twice=twice,
    )
    def settle(self, claim, verbs, by_supervisor, twice):
        claim = self.claims[-1 - claim % min(len(self.claims), 4)]
        batch, child = claim.batch, claim.child
        report = Report(batch.claim, batch.queue, TTL_MS)
        self.results += 1
        chosen = [(i, verb) for i, verb in enumerate(verbs[: len(batch.tickets)]) if verb]
        for index, verb in chosen:
            only = slice(index, index + 1)
            if verb != "succeed":
                report.outcomes += outcomes(batch, verb, MINUTE_MS, ERROR, only).outcomes
            elif (self.results + index) % 4:
                report.results += successes(batch, self.results, only).results
            else:
                report.outcomes += outcomes(batch, verb, TTL_MS, dump(self.results), only).outcomes
        for index, verb in chosen:
            self.model.settle(self.model.tasks[ids(batch)[index]], claim, verb, self.results)

        # A session may count its child's running tasks by their reports, of which each has one.
        is_repeat = any((batch.claim, one) not in child.runner.held for one in report.ids())
        would_miscount = is_repeat and "max_running" in self.model.limits
        if by_supervisor or would_miscount or claim.lease != child.lease:
            with self._beating(twice):
                child.settle_as_supervisor(report, claim.lease)
            self._report_stale_tasks(child)
        else:
            with self.mishaps(twice):
                child.deliver(report)

    @rule(
        child=children,
        how=st.sampled_from(["reaped", "crashed", "stopped"]),
        serial=st.none() | st.booleans(),
        twice=twice,
    )
    def lose_a_child(self, child, how, serial, twice):
        child, other = self.children[child], self.children[child - 1]
        if how == "reaped":
            with self._beating(twice):
                other.catch_up()
            self.harness.expire_lease(child.lease)
        held = {claim: self.model.held_by(claim) for claim in self.claims if claim.child is child}
        in_all = sum(map(len, held.values()))
        for claim, tasks in held.items():
            for task in tasks:
                if how == "stopped":
                    self.model.settle(task, claim, "hand_back" if claim.serial else "interrupt")
                else:
                    company = len(tasks) if claim.serial else in_all
                    self.model.die(task, claim, company, how == "reaped", only=in_all == 1)
        with self._beating(twice):
            if how == "reaped":
                other.catch_up()
            else:
                child.replace_child(DEATH if how == "crashed" else None, serial=serial)
        if how == "reaped":
            child.catch_up()  # it was only frozen, and carries on
        self._report_stale_tasks(child)

    @rule(child=children, how=st.sampled_from(["reaped", "crashed"]))
    def die_again_and_again(self, child, how):
        for _ in range(3):
            self.claim(child, 4, reply_is_lost=False)
            self.lose_a_child(child, how, serial=None, twice=False)

    @rule(child=children, twice=twice)
    def find_the_one_at_fault(self, child, twice):
        if not self.model.children_for_suspects():
            return  # as a precondition, the store's free choices would change what is drawn
        self.claim(child, 1, reply_is_lost=False)
        self.settle(0, ["crash"], by_supervisor=True, twice=twice)

    @precondition(lambda self: self.model.tasks)
    @rule(task=pick, action=st.sampled_from(["cancel", "retry", "watch"]), twice=twice)
    def act_on_a_task(self, task, action, twice):
        tasks = self.model.with_status("failed") if action == "retry" else []
        tasks = tasks or list(self.model.tasks.values())
        task = tasks[task % len(tasks)]
        with self.mishaps(twice):
            if action == "watch":
                with self.children[0].store.watch(task.id, lambda: None):
                    self.children[0].store.get(task.id, waiting=True)
            else:
                assert getattr(self.client.handle(task.id), action)() == getattr(
                    self.model, action
                )(task)

    @rule(
        change=st.sampled_from(["run_now", "cancel", "retry", "delete"]),
        picks=st.lists(pick, min_size=1, max_size=3),
        twice=twice,
    )
    def change_tasks(self, change, picks, twice):
        fitting = {"run_now": ["scheduled"], "cancel": LISTED}.get(change, ["failed"])
        known = self.model.with_status(*fitting) or list(self.model.tasks.values())
        tasks = [*{(task := known[n % len(known)]).id: task for n in picks}.values()]
        if any(task.parents or task.unique for task in tasks):
            tasks = tasks[:1]  # a store may tell one of them about another sooner or later
        with self.mishaps(twice):
            count = self.client.change_tasks(change, [task.id for task in tasks])
        assert count == sum(map(getattr(self.model, change), tasks))

    @rule(action=st.sampled_from(["delete_failed", "retry_failed"]), child=children, twice=twice)
    def act_on_what_was_shown(self, action, child, twice):
        shown, until = self.model.with_status("failed"), a_moment_between(self.children[0].store)
        if action == "retry_failed" and any(task.parents or task.unique for task in shown):
            return  # the order would matter
        self.claim(child, 2, reply_is_lost=False)
        self.settle(0, ["fail"] * 2, by_supervisor=False, twice=False)
        with self.mishaps(twice):
            assert getattr(self.client.queue("jobs"), action)(until=until) == len(shown)
        assert all(map(getattr(self.model, action.removesuffix("_failed")), shown))

    @rule(twice=twice)
    def look_everywhere(self, twice):
        store = self.children[0].store
        for status in LISTED:
            with self.mishaps(twice) if status == "queued" else nullcontext():
                found = scanned_ids(store, status)
            assert sorted(found) == sorted(task.id for task in self.model.with_status(status))
        for status in FINISHED:
            found = [*self.client.queue("jobs").task_ids(status)]
            assert sorted(found) == sorted(task.id for task in self.model.with_status(status))

    @rule(expire=st.booleans(), twice=twice)
    def let_time_pass(self, expire, twice):
        with self._beating(twice):
            self.children[0].catch_up(skip_ms=2 * MINUTE_MS)
            self.model.promote()
        if expire:
            with self.mishaps(twice):
                self.children[0].catch_up(skip_ms=180 * MINUTE_MS)
                for task in self.model.with_status("queued"):
                    if task.expires:
                        self.model.end(task, "expired")
                self.model.promote()
                for task in self.model.with_status("running"):
                    task.expires = False  # its timer is spent; real time would catch it at a claim

    @rule(twice=twice, really=st.integers(0, 3))
    def purge(self, twice, really):
        if really == 0:
            with self.mishaps(twice):
                self._purge()

    @invariant()
    def each_task_is_in_exactly_one_place(self):
        assert self.harness.places() == {t.id: [t.status] for t in self.model.with_status(*LISTED)}

    @invariant()
    def each_ending_is_kept_once_if_there_is_a_hook(self):
        if self.hooks:
            self.endings += [(one.id, one.status, one.result) for one in self.hooks.endings()]
            assert Counter(self.endings) == Counter(self.model.endings)

    @invariant()
    def the_counts_are_exact(self):
        stats = self.client.queue("jobs").stats()
        for status in LISTED:
            assert getattr(stats, status) == len(self.model.with_status(status)), status

    @invariant()
    def each_task_reads_as_the_model_says(self):
        for task in self.model.tasks.values():
            try:
                info = self.client.handle(task.id).info()
            except TaskNotFound:
                assert task.status == "purged"
                continue
            expected = "cancelled" if task.cancelled or task.status == "purged" else task.status
            assert (info.status, info.result) == (expected, task.result)
            assert info.priority == task.priority
            assert info.data is None if task.status == "purged" else task.data in (None, info.data)

    @invariant()
    def no_limit_is_exceeded_and_no_slot_is_astray(self):
        expected = Counter({key: self.model.slots(key) for key in "ab"})
        assert Counter(self.harness.slots()) == expected
        assert len(self.model.with_status("running")) <= self.model.limits.get("max_running", 999)

    def teardown(self):
        try:
            if hasattr(self, "endings"):
                for child in self.children:
                    child.leave()
                self.client.queue("jobs").purge()
                if not self.hooks:  # had any ending been kept, a hook would now find it
                    self.hooks = Hooked(self.app, "hooks.1")
                    assert self.hooks.endings() == []
                self.hooks.leave()
                last = Driver(self.app, "last.1")  # a deploy without the hook
                last.finish_chores(skip_ms=180 * MINUTE_MS)
                last.leave()
                assert self.harness.leftovers() == []
        finally:
            self.client.close()

    def _add_unique(self):
        self.add_with_options(None, "u", "now", parents=[], allow_failure=False, twice=False)

    def _purge(self):
        self.client.queue("jobs").purge()
        for status in ("waiting", "scheduled", "queued", "failed"):
            for task in self.model.with_status(status):
                task.status, task.was_failed = "purging", status == "failed"
            for task in self.model.with_status("purging"):
                self.model.end(task, "purged")

    @contextmanager
    def _beating(self, twice):
        """For a block with a beat, which clears suspects if one has been found at fault."""
        with self.mishaps(twice):
            yield
        if not self.model.solved:
            return
        self.model.solved = False
        (witness := self.children[0]).catch_up()
        left = approx(witness.upkeep.suspects().get("jobs", 0))
        self.model.clear_suspects()
        assert left == self.model.children_for_suspects()

    def _report_stale_tasks(self, child):
        """They may count towards max_running until their child knows that they have stopped."""
        if "max_running" not in self.model.limits:
            return
        for claim in (one for one in self.claims if one.lease == child.lease):
            report = Report(claim.batch.claim, claim.batch.queue, TTL_MS)
            for task in map(self.model.tasks.get, ids(claim.batch)):
                if task.claim is not claim and (report.claim, task.id) in child.runner.held:
                    report.outcomes.append(Outcome(task.id, "interrupt"))
            if report.outcomes:
                with self.mishaps(twice=False):
                    child.deliver(report)
