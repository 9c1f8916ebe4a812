"""The store of a run: a file, or a single Redis or a Cluster with an ACL user for the workers."""

import re
import time
from contextlib import suppress

import redis

from tests.chaos.evidence import Fault, Kind
from tests.chaos.sqlite.file import OneFile
from tests.support.topologies import Cluster, Servers
from tests.support.waiting import wait_until

USER, _PASSWORD = "workers", "secret"
_USER_RULES = ("--user", USER, "on", f">{_PASSWORD}", "~*", "&*", "+@all")


def once_it_answers(condition):
    """Wait for a condition that asks a server, which may be down or drop the connection."""

    def holds():
        with suppress(redis.ConnectionError):
            return condition()
        return False

    return wait_until(holds, timeout=90)


class _OnRedis:
    outages = ()  # the saboteur notes each, since it causes them all

    @property
    def settings(self):
        return {"REDIS_URL": self.url}

    @property
    def worker_settings(self):
        return {"REDIS_URL": self.url.replace("://", f"://{USER}:{_PASSWORD}@")}

    def has_leases(self):
        self._lease_keys = self.find_lease_keys()
        return len(self._lease_keys) == self.shards

    def read_leases(self, shard):
        """When each ends, by its name. None if the store cannot tell."""
        with suppress(redis.RedisError):
            key = self._lease_keys[shard]
            reply = self.primary_of(shard).call("ZRANGE", key, 0, -1, "WITHSCORES")
            pairs = zip(reply[::2], reply[1::2], strict=True)
            return {name.decode(): float(ms) / 1000 for name, ms in pairs}
        return None

    def find_damage(self):
        return []


class OneRedis(_OnRedis, Servers):
    name = "single"
    title = "A single Redis"
    shards = 1
    capacity = 1

    def __enter__(self):
        # Each write reaches the system before its reply, so a killed server loses none.
        journal = ("--appendonly", "yes", "--appendfsync", "no")
        self.nodes = [self.add(*journal, "--auto-aof-rewrite-percentage", "0", *_USER_RULES)]
        self.url = self.nodes[0].url
        return self

    def find_lease_keys(self):
        return {0: b"conqueue#leases"}

    def primary_of(self, shard):
        return self.nodes[0]

    def kill_a_primary(self, seconds, chance, happening):
        with happening(Fault(Kind.REDIS_RESTARTED)):
            self.nodes[0].kill()
            time.sleep(seconds)
            self.nodes[0].start()


class SixNodes(_OnRedis, Cluster):
    name = "cluster"
    title = "A Cluster of three primaries with a replica each"
    shards = 16
    capacity = 0.25  # a child makes many more calls for a task, since it goes from shard to shard

    def __enter__(self):
        try:
            self.start(replicas=True, node_timeout_ms=2000)
            self._places = [self.primaries.index(self.owner(s)) for s in range(self.shards)]
        except BaseException:
            self.close()
            raise
        return self

    def add(self, *arguments, **options):
        return super().add(*arguments, *_USER_RULES, **options)

    def find_lease_keys(self):
        """By shard, as far as they exist yet."""
        found = [key for node in self.primaries for key in node.call("KEYS", "*#leases")]
        return {int(re.search(rb"\{(\d+)", key)[1]): key for key in found}

    def primary_of(self, shard):
        return self.primaries[self._places[shard]]

    def kill_a_primary(self, seconds, chance, happening):
        """It stays away until its replica has taken over, whatever `seconds` is."""
        place = chance.randrange(3)
        primary, replica = self.primaries[place], self.replicas[place]
        shards = {shard for shard in range(self.shards) if self._places[shard] == place}
        with happening(Fault(Kind.FAILOVER, shards=shards)):
            primary.kill()
            once_it_answers(lambda: replica.call("ROLE")[0] == b"master")
        self.primaries[place], self.replicas[place] = replica, primary
        primary.start()
        once_it_answers(lambda: replica.has_replica() and self._all_are_well())

    def _all_are_well(self):
        views = [node.call("CLUSTER", "NODES") for node in self.nodes]
        return all(b"fail" not in view and view.count(b"slave") == 3 for view in views)


SETUPS = {"single": [OneRedis], "cluster": [SixNodes], "sqlite": [OneFile]}
SETUPS |= {"redis": [OneRedis, SixNodes], "all": [OneRedis, SixNodes, OneFile]}
