"""The workers and servers, and the harm that is done to them."""

import os
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from signal import SIGCONT, SIGKILL, SIGSTOP

import psutil
import redis

from tests.chaos import load
from tests.support.topologies import Cluster, Servers
from tests.support.waiting import wait_until


@dataclass
class Fault:
    """`pids` and `shards` are those whose tasks it may cause to repeat."""

    kind: str
    pids: set[int] = field(default_factory=set)
    shards: set[int] = field(default_factory=set)
    at: float = field(default_factory=time.monotonic)
    until: float = 0.0


class OnOneRedis(Servers):
    title = "A single Redis"

    def __enter__(self):
        # Each write reaches the system before its reply, so a killed server loses none.
        self.nodes = [self.add("--appendonly", "yes", "--appendfsync", "no")]
        self.url = self.nodes[0].url
        return self

    def upset(self, chance, record):
        record(Fault("Redis restarted"))
        self.nodes[0].kill()
        time.sleep(chance.choice([0, 1, 4]))  # the last is longer than a lease
        self.nodes[0].start()


class OnCluster(Cluster):
    title = "A Cluster of three primaries with a replica each"

    def __enter__(self):
        return self.start(replicas=True, node_timeout_ms=1500)

    def upset(self, chance, record):
        index = chance.randrange(3)
        primary, replica = self.primaries[index], self.replicas[index]
        shards = {shard for shard in range(16) if self.owner(shard) is primary}
        record(fault := Fault("failover", shards=shards))
        primary.kill()
        fault.until = time.monotonic()
        wait_until(lambda: replica.call("ROLE")[0] == b"master", timeout=60)
        self.primaries[index], self.replicas[index] = replica, primary
        primary.start()
        wait_until(lambda: replica.has_replica() and self._all_are_well(), timeout=60)
        time.sleep(1)  # until every node knows the new replica, and would vote for it

    def _all_are_well(self):
        with suppress(redis.BusyLoadingError):
            views = [node.call("CLUSTER", "NODES") for node in self.nodes]
            return all(b"fail" not in view and view.count(b"slave") == 3 for view in views)
        return False


class Fleet:
    def __init__(self, project, store, chance):
        self.faults = []
        self._project = project
        self._store = store
        self._chance = chance
        self._workers = [self._start(number) for number in range(3)]
        self._frozen = {}

    def cause_faults(self, until):
        """Faults of workers and of Redis come from two threads, so they overlap."""
        errors = []
        server_faults = threading.Thread(
            target=self._upset_redis, args=(until, self._chance.random(), errors)
        )
        server_faults.start()
        kinds = (
            [self._kill_child] * 6
            + [self._drop_connections] * 3
            + [self._kill_worker, self._freeze]
        )
        while time.monotonic() < until:
            time.sleep(self._chance.uniform(0.05, 0.5))
            self._thaw(time.monotonic())
            with suppress(
                psutil.Error, ProcessLookupError, redis.RedisError
            ):  # its target was gone
                self._chance.choice(kinds)(self._chance.randrange(3))
        self._thaw(float("inf"))
        server_faults.join()
        if errors:
            raise errors[0]

    def _upset_redis(self, until, seed, errors):
        chance = type(self._chance)(seed)
        try:
            while (
                time.monotonic() + (pause := chance.uniform(3, 9)) < until or not self._was_upset()
            ):
                time.sleep(pause)
                self._store.upset(chance, self.faults.append)
        except Exception as error:
            errors.append(error)

    def _was_upset(self):
        return any(fault.kind in ("failover", "Redis restarted") for fault in self.faults)

    def _start(self, number):
        if number == 0:
            return self._project.start_worker(
                load.CONCURRENT, CONCURRENCY=50, POOLSIZE_PER_WORKER=1
            )
        return self._project.start_worker(load.SERIAL)

    def _kill_child(self, number):
        if children := sorted(self._workers[number].children()):
            fault = Fault("child killed", {victim := self._chance.choice(children)})
            os.kill(victim, SIGKILL)
            self._record(fault)

    def _kill_worker(self, number):
        fault = Fault("worker killed", self._workers[number].family())
        self._workers[number].signal(SIGSTOP)
        fault.pids |= self._workers[number].family()
        self._workers[number].kill_all()
        # The supervisor may have died before it settled what its dead children had finished.
        fault.pids |= {
            pid
            for f in self.faults
            if f.at > fault.at - 10
            for pid in f.pids
            if f.kind == "child killed"
        }
        self._record(fault)
        self._frozen.pop(number, None)
        self._workers[number] = self._start(number)

    def _freeze(self, number):
        if number not in self._frozen:
            self._workers[number].signal_all(SIGSTOP)
            fault = Fault("worker frozen", self._workers[number].family())
            fault.until = fault.at + self._chance.choice([0.5, 2, 5])  # the last is past its lease
            self._frozen[number] = fault
            self.faults.append(fault)

    def _thaw(self, now):
        for number, fault in list(self._frozen.items()):
            if fault.until <= now:
                self._workers[number].signal_all(SIGCONT)
                del self._frozen[number]
                fault.until = time.monotonic()

    def _drop_connections(self, number):
        node = self._chance.choice(self._store.nodes)
        node.call("CLIENT", "KILL", "TYPE", self._chance.choice(["normal", "normal", "pubsub"]))
        self._record(Fault("connections dropped"))

    def _record(self, fault):
        fault.until = time.monotonic()
        self.faults.append(fault)
