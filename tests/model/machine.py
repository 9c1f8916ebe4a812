"""Drives the store's scripts in random order, with mishaps, and compares Redis with a model."""

import random
from collections import Counter, defaultdict
from dataclasses import dataclass

from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from conqueue import Conqueue, TaskNotFound
from conqueue.lib.names import ENDINGS_SUFFIX
from conqueue.lib.outcomes import Outcome, Report
from conqueue.lib.records import LISTED
from conqueue.store.redis import claiming
from conqueue.store.redis.layout import split_entries
from conqueue.store.redis.reading import read_ending
from tests.model.model import CRASH_RETRIES, Model, Task
from tests.store.driver import DEATH, ERROR, TTL_MS, Driver, payloads, successes
from tests.support.settings import configuration

MINUTE_MS = 60_000
LIMITS = [{}, {"max_running_per_key": 2}, {"ordered": True}, {"max_running": 3}]
VERBS = ["succeed"] * 3 + ["retry", "later", "fail", "hand_back", "interrupt", "cancel", "crash"]
twice, pick, children = st.booleans(), st.integers(0, 50), st.integers(0, 2)


@dataclass(eq=False)
class Claim:
    child: Driver
    batch: claiming.Batch
    serial: bool


class Store(RuleBasedStateMachine):
    def __init__(self, server, mishaps):
        super().__init__()
        self.redis = server.connection
        self.redis.flushall()
        self._mishaps = mishaps
        self.app = Conqueue(configuration(REDIS_URL=mishaps.url, CRASH_RETRIES=CRASH_RETRIES))
        self.client = self.app.client()
        self.children = [Driver(self.app, f"worker{number}.1") for number in range(3)]
        self.hooks = Driver(self.app, "hooks.1", ["jobs" + ENDINGS_SUFFIX])
        self.claims = []  # stale ones too
        self.results = 0

    def mishaps(self, twice):
        return self._mishaps.around_scripts(twice, self._find_tasks)

    @initialize(limits=st.sampled_from(LIMITS), has_channels=st.booleans(), hooked=st.booleans())
    def start_busy(self, limits, has_channels, hooked):
        """Hypothesis leaves out some rules in each run, so none may depend on another for work."""
        self._mishaps.allow_channels(has_channels)
        self.model = Model(limits)
        self.hooked, self.endings = hooked, []
        self.children[0].limit(**limits)
        if hooked:
            self.hooks.redis("ZREM", "conqueue#leases", "hooks")
            self.hooks.upkeep(declare=self.hooks.declaration(queues=["jobs"], hooked=True))
        for key in ("a", None, "b"):
            self.add_plain(4, key, twice=False)
        self.claim(0, 3, serial=True, reply_is_lost=False)

    @rule(seed=st.integers(0, 2**32))
    def work(self, seed):
        """A few claims and settles, which are the commonest steps and have the most cases."""
        chance = random.Random(seed)
        for _ in range(3):
            coins = [chance.random() < odds for odds in (0.5, 0.1, 0.5, 0.3)]
            self.add_plain(1, chance.choice([None, "a", "b"]), twice=False)
            self.claim(chance.randrange(3), chance.randint(1, 4), *coins[:2])
            self.settle(chance.randrange(4), chance.choices([*VERBS, None, None], k=4), *coins[2:])

    @rule(count=st.integers(1, 4), key=st.sampled_from([None, "a", "b"]), twice=twice)
    def add_plain(self, count, key, twice):
        with self.mishaps(twice):
            for task in self.client.add_tasks("jobs", range(count), key=key):
                self.model.add(Task(task.id, key))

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
        if holder := self.model.holder_of(key, unique):
            assert added.id == holder
        else:
            assert added.id not in self.model.tasks
            self.model.add(
                Task(added.id, key, unique, timing == "delayed", expires, parents, allow_failure)
            )

    @rule(child=children, count=st.integers(1, 4), serial=st.booleans(), reply_is_lost=twice)
    def claim(self, child, count, serial, reply_is_lost):
        child = self.children[child]
        granted = self._permit(child, wanted=count) if "max_running" in self.model.limits else count
        if not granted:
            assert len(self.model.with_status("running")) >= 3 or self._permits_held() >= 3
            return
        inputs = {
            "count": granted,
            "serial": serial,
            "permitted": "jobs",
            "holding": self._holding(child),
        }
        if reply_is_lost:
            with self.mishaps(True):
                assert child.exchange(**inputs).word == "repeated"
            child.exchange(holding=inputs["holding"])
        elif batch := self._claim(child, inputs):
            self.claims.append(claim := Claim(child, batch, serial))
            for entry in batch.entries:
                task = self.model.tasks[entry[1:].decode()]
                assert task in self.model.may_be_claimed()
                assert len(batch.entries) <= (task.company or count)
                self.model.start(task, claim)
        elif self.model.may_be_claimed():
            raise AssertionError("a task that could run was not claimed")
        self._permit(child)

    @precondition(lambda self: self.claims)
    @rule(
        claim=pick,
        verbs=st.lists(st.sampled_from([*VERBS, None]), min_size=4, max_size=4),
        by_supervisor=st.booleans(),
        twice=twice,
    )
    def settle(self, claim, verbs, by_supervisor, twice):
        claim = self.claims[-1 - claim % min(len(self.claims), 4)]
        batch, report = claim.batch, Report(0, claim.batch.claim, TTL_MS)
        self.results += 1
        chosen = [(i, verb) for i, verb in enumerate(verbs[: len(batch.entries)]) if verb]
        for index, verb in chosen:
            if verb == "succeed":
                success = successes(batch, self.results, slice(index, index + 1))
                report.results += success.results
                report.outcomes += success.outcomes
            else:
                report.outcomes.append(Outcome(batch.entries[index], verb, MINUTE_MS, ERROR))
        with self.mishaps(twice):
            if by_supervisor:
                claim.child.settle_as_supervisor(report)
            else:
                claim.child.exchange(report, holding=self._holding(claim.child))
        for index, verb in chosen:
            self.model.settle(
                self.model.tasks[batch.entries[index][1:].decode()], claim, verb, self.results
            )
        self._permit(claim.child)

    @rule(child=children, how=st.sampled_from(["reaped", "crashed", "stopped"]), twice=twice)
    def lose_a_child(self, child, how, twice):
        child, other = self.children[child], self.children[child - 1]
        with self.mishaps(twice):
            if how == "reaped":
                other.reap(child)
            else:
                child.release(DEATH if how == "crashed" else None)
        held = {claim: self.model.held_by(claim) for claim in self.claims if claim.child is child}
        in_all = sum(map(len, held.values()))
        for claim, tasks in held.items():
            for task in tasks:
                if how == "stopped":
                    self.model.settle(task, claim, "hand_back" if claim.serial else "interrupt")
                else:
                    company = len(tasks) if claim.serial else in_all
                    self.model.die(task, claim, company, how == "reaped", only=in_all == 1)
        child.upkeep()  # it was only frozen, and carries on

    @rule(child=children, how=st.sampled_from(["reaped", "crashed"]), serial=st.booleans())
    def die_again_and_again(self, child, how, serial):
        for _ in range(3):
            self.claim(child, 4, serial, reply_is_lost=False)
            self.lose_a_child(child, how, twice=False)

    @rule(twice=twice)
    def clear_suspects(self, twice):
        with self.mishaps(twice):
            self.children[0].link.run(0, "clear_suspects")
        self.model.clear_suspects()

    @precondition(lambda self: self.model.tasks)
    @rule(task=pick, action=st.sampled_from(["cancel", "retry", "watch"]), twice=twice)
    def act_on_a_task(self, task, action, twice):
        tasks = self.model.with_status("failed") if action == "retry" else []
        tasks = tasks or list(self.model.tasks.values())
        task = tasks[task % len(tasks)]
        with self.mishaps(twice):
            if action == "watch":
                self.children[0].link.run(0, "look_up", id=task.id, skip={}, watcher="someone")
            else:
                assert getattr(self.client.handle(task.id), action)() == getattr(
                    self.model, action
                )(task)

    @rule(expire=st.booleans(), twice=twice)
    def let_time_pass(self, expire, twice):
        with self.mishaps(twice):
            self.children[0].upkeep(skip_ms=2 * MINUTE_MS)
            self.model.promote()
            if expire:
                self.children[0].upkeep(skip_ms=180 * MINUTE_MS)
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
        assert self._find_tasks() == {t.id: [t.status] for t in self.model.with_status(*LISTED)}

    @invariant()
    def each_ending_is_kept_once_if_there_is_a_hook(self):
        while batch := self.hooks.claim(100):
            infos = [read_ending(ending, 1000) for ending in payloads(batch)]
            self.endings += [(info.id, info.status, info.result) for info in infos]
            self.hooks.succeed(batch, ttl_ms=0)
        assert Counter(self.endings) == Counter(self.model.endings if self.hooked else [])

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

    @invariant()
    def no_limit_is_exceeded_and_no_slot_is_astray(self):
        busy = {
            key.decode(): int(count)
            for key, count in self.redis.hgetall("conqueue#busy:jobs").items()
        }
        assert Counter(busy) == Counter({key: self.model.slots(key) for key in "ab"})
        assert len(self.model.with_status("running")) <= self.model.limits.get("max_running", 999)

    def teardown(self):
        try:
            if hasattr(self, "model"):
                for child in self.children:
                    child.release()
                self.client.queue("jobs").purge()
                self.hooks.leave()
                self.children[0].limit()  # a deploy without the hook
                while self.children[0].upkeep(skip_ms=180 * MINUTE_MS).next_timer_ms == 0:
                    pass
                for child in self.children:
                    child.leave()
                assert self.children[0].leftovers() == []
        finally:
            for closable in (self.client, *(child.link for child in (*self.children, self.hooks))):
                closable.close()

    def _purge(self):
        self.client.queue("jobs").purge()
        for status in ("waiting", "scheduled", "queued", "failed"):
            for task in self.model.with_status(status):
                task.status, task.was_failed = "purging", status == "failed"
            for task in self.model.with_status("purging"):
                self.model.end(task, "purged")

    def _claim(self, child, inputs):
        with self.mishaps(twice=False):
            return child.claim(**inputs)

    def _find_tasks(self):
        places = defaultdict(list)
        for place, entries in self._places():
            for entry in entries:
                places[entry.partition(b"\x01")[2].decode()].append(place)
        return dict(places)

    def _holding(self, child):
        claims = [claim for claim in self.claims if claim.child is child]
        return {
            str(c.batch.claim): "".join(f"\x01{t.id}" for t in self.model.held_by(c))
            for c in claims
        }

    def _permit(self, child, wanted=0):
        running = sum(task.claim.child is child for task in self.model.with_status("running"))
        with self.mishaps(twice=False):
            return "max_running" in self.model.limits and child.permit(wanted, running)

    def _permits_held(self):
        return sum(
            sum(map(int, held.split())) for held in self.redis.hvals("conqueue#permits:jobs")
        )

    def _places(self):
        for name in ("conqueue:jobs", "conqueue#line:jobs a", "conqueue#line:jobs b"):
            yield "queued", self.redis.lrange(name, 0, -1)
        yield "queued", self.redis.zrange("conqueue#suspects:jobs", 0, -1)
        yield "failed", self.redis.lrange("conqueue:jobs:failed", 0, -1)
        for place in ("scheduled", "waiting"):
            yield place, self.redis.zrange(f"conqueue#{place}:jobs", 0, -1)
        for claim in self.redis.hvals("conqueue#claims"):
            yield "running", split_entries(claim)
