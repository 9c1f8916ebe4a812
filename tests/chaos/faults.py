"""The harm that is done to workers and servers. It comes in spells, in which faults overlap."""

import itertools
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from signal import SIGCONT, SIGSTOP, SIGTERM

import psutil
import redis

from conqueue import BaseConfig, StoreError
from tests.chaos.batches.handlers import ITEM_QUEUES, POISONS
from tests.chaos.evidence import Fault, Kind
from tests.chaos.handlers import VICES
from tests.chaos.outbox.faults import OUTBOX_FAULTS
from tests.chaos.setups import USER, once_it_answers
from tests.chaos.sqlite.faults import FILE_FAULTS
from tests.support.waiting import wait_until

SPELL_SECONDS = 10  # in which its faults begin
FAULTS = ("kill-child", "kill-worker", "freeze", "deploy", "stall-log", "drop-connections")
FAULTS += ("lose-replies", "kill-redis", "refuse-command", "refuse-channels", "flood", *VICES)
FAULTS += ("poison", *OUTBOX_FAULTS, *FILE_FAULTS)
# A file has no connections or replies to lose, no server to kill, and no ACL to refuse anything.
_NEED_REDIS = {"drop-connections", "lose-replies", "kill-redis"}
_NEED_REDIS |= {"refuse-command", "refuse-channels"}

_PAST_A_LEASE = BaseConfig.LEASE_SECONDS + 2
# A long outage explains much, and so hides much. Spells take turns: short ones, none, long ones.
_OUTAGE_SECONDS = [(0, 1), (), (4, _PAST_A_LEASE)]
_FREEZE_SECONDS = (0.5, 2, _PAST_A_LEASE)
_CUTS = 10  # in a row, of all of a worker's connections
# A crash does most harm among many tasks, and a huge result on a thin link.
_WORST_QUEUES = {"crash": "bad-wide", "huge": "bad-thin"}
_START_SECONDS = 60
_STOP_SECONDS = BaseConfig.SHUTDOWN_GRACE + 10
_COMMANDS = ("append", "del", "hdel", "hget", "hincrby", "hset", "lpop", "lpush", "pexpire")
_COMMANDS += ("publish", "rpush", "sadd", "zadd", "zrem", "zscore")


class Saboteur:
    """`faults` has what it did, and `problems` the workers that did not start, stay or stop."""

    def __init__(self, store, fleet, producer, leases, outbox_faults, file_faults, seed, chosen):
        self.faults, self.problems = [], []
        self._store, self._fleet, self._producer, self._leases = store, fleet, producer, leases
        self._chance = random.Random(seed)
        self._chosen = set(chosen) - _NEED_REDIS if file_faults else chosen
        self._outbox_faults, self._file_faults = outbox_faults, file_faults
        self._outages = itertools.cycle(_OUTAGE_SECONDS)
        # A place suffers one lasting fault at a time.
        self._locks = {place.name: threading.RLock() for place in fleet.places}
        self._killing_redis = threading.Lock()

    def start_fleet(self):
        self._at_once([(0, self._start, place) for place in self._fleet.places])

    def cause_a_spell(self):
        """Cause the chosen faults, and return when the last is over."""
        plan = self._plan_a_spell(next(self._outages))
        self._at_once([step for name, *step in plan if name in self._chosen])
        # A recovery is timed from the pause, so only the last fault's gets no head start.
        if "kill-worker" in self._chosen:
            self.kill_worker(self._chance.choice(self._fleet.places), self._chance)

    def replace_workers_that_exited(self):
        for place in self._fleet.places:
            with self.worker_in(place, self._chance):
                pass

    @contextmanager
    def place_if_free(self, worker_name, seconds):
        """That worker's place, unless it has lost that, or stays in another fault for so long."""
        worker = next(one for one in self._fleet.workers if one.name == worker_name)
        lock = self._locks[worker.place.name]
        is_free = lock.acquire(timeout=seconds)
        try:
            is_there = self._fleet.current[worker.place.name] is worker
            yield worker.place if is_free and is_there else None
        finally:
            if is_free:
                lock.release()

    def _plan_a_spell(self, outage_seconds):
        """Yields each fault's name, its delay, its method and that method's arguments."""
        chance, places = self._chance, self._fleet.places
        stalled, frozen, killed, deployed = chance.sample(places, 4)
        wide = max(places, key=lambda place: place.concurrency)

        def sometime(share=1):
            return chance.uniform(0, SPELL_SECONDS * share)

        yield "flood", 0, self._flood
        yield "stall-log", sometime(0.2), self._stall_log, stalled
        yield "freeze", sometime(0.5), self.freeze, frozen, chance.choice(_FREEZE_SECONDS)
        for _ in range(chance.choice([1, 2])):
            yield "kill-worker", sometime(), self.kill_worker, killed
        yield "deploy", sometime(0.5), self._deploy, [deployed, chance.choice([killed, frozen])]
        if outage_seconds:
            yield "kill-redis", sometime(0.6), self._kill_redis, chance.choice(outage_seconds)
            seconds = max(2, chance.choice(outage_seconds))
            yield "refuse-command", sometime(0.6), self._refuse_command, seconds
        else:
            # It holds the most durable tasks, which go on elsewhere while it is in their midst.
            yield "freeze", 0, self.freeze, wide, _PAST_A_LEASE
        # On a thin link, each cut would make a huge result start again.
        others = [place for place in places if place is not wide and not place.bytes_per_second]
        for place in (wide, chance.choice(others)):
            yield "lose-replies", sometime(), self._lose_replies, place
        yield "refuse-channels", sometime(), self._refuse_channels
        for _ in range(8):
            yield "kill-child", sometime(), self._kill_child, chance.choice(places)
        for _ in range(4):
            yield "drop-connections", sometime(), self._drop_connections
        for vice in VICES:
            for queue in ("bad", _WORST_QUEUES.get(vice, "bad-threads")):
                yield vice, sometime(), self._add_bad_task, queue, vice
        for queue, vice in itertools.product(ITEM_QUEUES, POISONS):
            yield "poison", sometime(), self._add_poison, queue, vice
        yield from self._outbox_faults.plan(self, sometime, with_outages=bool(outage_seconds))
        if self._file_faults:
            yield from self._file_faults.plan(
                self, sometime, chance, with_outages=bool(outage_seconds)
            )

    def _at_once(self, steps):
        """Each step has dice of its own, so the seed fixes its choices whatever the timing."""

        def take(chance, delay, act, *arguments):
            time.sleep(delay)
            act(*arguments, chance)

        with ThreadPoolExecutor(max(1, len(steps))) as threads:
            taken = [
                threads.submit(take, random.Random(self._chance.random()), *step) for step in steps
            ]
        for step in taken:
            step.result()

    def _kill_child(self, place, chance):
        worker = self._fleet.current[place.name]
        with suppress(psutil.Error):  # it was gone already
            if worker.is_running() and (children := sorted(worker.children())):
                victim = psutil.Process(chance.choice(children))
                with self.happening(Fault(Kind.CHILD_KILLED, worker=worker.name, pid=victim.pid)):
                    victim.kill()

    def kill_worker(self, place, chance, detail=""):
        with self.worker_in(place, chance) as worker:
            fault = Fault(Kind.WORKER_KILLED, worker=worker.name, detail=detail)
            with self.happening(fault):
                worker.signal_all(SIGSTOP)  # so that none of it reacts to the death of the rest
                fault.held = self._held_by(worker)
                worker.end()
            self._start(place, chance)

    def freeze(self, place, seconds, chance):
        with (
            self.worker_in(place, chance) as worker,
            self.happening(Fault(Kind.WORKER_FROZEN, worker=worker.name)),
        ):
            worker.signal_all(SIGSTOP)
            worker.signal_all(SIGSTOP)  # for a child that was forked meanwhile
            time.sleep(seconds)
            worker.signal_all(SIGCONT)

    def _deploy(self, places, chance):
        for place in places:
            with self.worker_in(place, chance) as old:
                self._start(place, chance)
                with self.happening(Fault(Kind.DEPLOY, worker=old.name)):
                    self._stop(old)
                old.end()

    def _stall_log(self, place, chance):
        """A child's death makes the supervisor log; at the next, it forks with its log stuck."""
        with (
            self.worker_in(place, chance) as worker,
            self.happening(Fault(Kind.LOG_STALLED, worker=worker.name)),
        ):
            for _ in range(2):
                worker.stall_log()
                time.sleep(1)
                self._kill_child(place, chance)
            time.sleep(_PAST_A_LEASE)
            worker.resume_log()

    def _drop_connections(self, chance):
        node, kind = chance.choice(self._store.nodes), chance.choice(["normal", "normal", "pubsub"])
        fault = Fault(Kind.CONNECTIONS_DROPPED, detail=kind)
        with self.happening(fault), suppress(redis.ConnectionError):
            node.call("CLIENT", "KILL", "TYPE", kind)

    def _lose_replies(self, place, chance):
        worker = self._fleet.current[place.name]
        with self.happening(Fault(Kind.REPLIES_LOST, worker=worker.name)):
            for _ in range(_CUTS):
                time.sleep(chance.uniform(0.1, 0.3))
                worker.network.cut()

    def take_the_store_away(self, seconds, chance):
        if self._file_faults:
            self._file_faults.freeze_clerk(self, seconds, chance)
        else:
            self._kill_redis(seconds, chance)

    def _kill_redis(self, seconds, chance):
        with self._killing_redis:
            self._store.kill_a_primary(seconds, chance, self.happening)

    def _refuse_command(self, seconds, chance):
        command = chance.choice(_COMMANDS)
        with self.happening(Fault(Kind.COMMAND_REFUSED, detail=command.upper())):
            self._change_acl(f"-{command}", f"+{command}", seconds)

    def _refuse_channels(self, chance):
        with self.happening(Fault(Kind.CHANNELS_REFUSED)):
            self._change_acl("resetchannels", "allchannels", chance.choice([2, 5]))

    def _flood(self, chance):
        self._producer.flood()

    def _add_bad_task(self, queue, vice, chance):
        self._producer.add_bad(queue, vice)

    def _add_poison(self, queue, vice, chance):
        self._producer.add_poison(queue, vice)

    def _held_by(self, worker):
        """The ledger lacks the tasks that were claimed and had not started."""
        with suppress(StoreError):
            own = [one for one in self._producer.client.workers() if one.pid == worker.pid]
            claims = [claim for one in own for child in one.children for claim in child.running]
            return frozenset(task_id for claim in claims for task_id in claim.task_ids)
        return frozenset()

    def _change_acl(self, rule, undo, seconds):
        for node in self._store.nodes:
            with suppress(redis.ConnectionError):
                node.call("ACL", "SETUSER", USER, rule)
        time.sleep(seconds)
        for node in self._store.nodes:
            once_it_answers(lambda node=node: node.call("ACL", "SETUSER", USER, undo))

    def _start(self, place, chance):
        with self.happening(Fault(Kind.WORKER_STARTED)) as fault:
            worker = self._fleet.start(place, chance)
            fault.worker, fault.pid, fault.detail = worker.name, worker.pid, worker.summary
            try:
                wait_until(
                    lambda: self._leases.has_seen(worker.pid) or not worker.is_running(),
                    timeout=_START_SECONDS,
                )
            except AssertionError:
                self._complain(worker, f"had no lease {_START_SECONDS} s after its start")

    def _stop(self, worker):
        with suppress(ProcessLookupError):
            worker.signal(SIGTERM)
        try:
            wait_until(lambda: not worker.is_running(), timeout=_STOP_SECONDS)
        except AssertionError:
            self._complain(worker, f"still ran {_STOP_SECONDS} s after TERM")
            self.faults.append(Fault(Kind.WORKER_KILLED, worker=worker.name))
        else:
            if status := worker.wait():
                self._complain(worker, f"exited with status {status} after TERM")

    @contextmanager
    def worker_in(self, place, chance):
        with self._locks[place.name]:
            if not (worker := self._fleet.current[place.name]).is_running():
                self._complain(worker, f"had exited by itself, with status {worker.wait()}")
                worker.end()
                self._start(place, chance)
            yield self._fleet.current[place.name]

    @contextmanager
    def happening(self, fault):
        yield fault
        fault.until = time.monotonic()
        self.faults.append(fault)

    def _complain(self, worker, words):
        seconds = time.monotonic() - self._fleet.began
        self.problems.append(f"at {seconds:.2f}, {worker.name} (pid {worker.pid}) {words}")
