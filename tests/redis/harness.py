"""What tests/store and tests/model need of Redis that the store's contract does not give."""

from collections import defaultdict
from contextlib import contextmanager
from functools import partial
from unittest import mock
from uuid import uuid4

import pytest
from redis.exceptions import ConnectionError as Dropped

from conqueue import Conqueue
from conqueue.store.redis import keys
from conqueue.store.redis.connection.link import Link
from conqueue.store.redis.store import RedisStore
from conqueue.testing.contract.driver import store_of
from conqueue.testing.contract.harness import Harness
from tests.redis.mishaps import Mishaps, intercepting

real_redis = pytest.mark.parametrize("harness", ["redis"], indirect=True)


def key(name, rest=""):
    return f"conqueue{keys.KEYS[name]}{rest}"


_PLACES = [
    ("queued", "LRANGE", key("ready", "jobs"), 0, -1),
    *(("queued", "LRANGE", key("level", f"jobs {level}"), 0, -1) for level in (5, -5)),
    *(
        ("queued", "LRANGE", key("line", f"jobs{level} {task_key}"), 0, -1)
        for level in ("", "#5", "#-5")
        for task_key in "ab"
    ),
    ("queued", "ZRANGE", key("suspects", "jobs"), 0, -1),
    ("failed", "LRANGE", key("ready", "jobs" + keys.FAILED_SUFFIX), 0, -1),
    ("scheduled", "ZRANGE", key("scheduled", "jobs"), 0, -1),
    ("waiting", "ZRANGE", key("waiting", "jobs"), 0, -1),
    ("running", "HVALS", key("claims")),
]
_READ_PLACES = "return {" + ", ".join(f"redis.call{place[1:]}" for place in _PLACES) + "}"
_PREPARING = ("hello", "replicated")  # scripts that only prepare a connection


class _Died(Exception):
    pass


class RedisHarness(Harness):
    """`call` alone is for tests/redis."""

    takes_raw_pushes = True

    def __init__(self, server):
        """With no server, it is for memory://."""
        super().__init__({"REDIS_URL": server.url if server else f"memory://{uuid4()}"})
        self._server = server
        self._mishaps = None
        if server:
            self.call = server.call
        else:
            self.call = partial(Link(store_of(Conqueue(**self.settings)).topology).command, 0)

    def expire_lease(self, lease):
        self.call("DEL", key("death", lease.rpartition(".")[0]))
        self.call("ZADD", key("leases"), 1, lease)
        self.call("HSET", key("meta"), "quiet_until", 0)

    @contextmanager
    def started_ago(self, seconds):
        make = RedisStore.upkeep

        def make_older(*arguments):
            upkeep = make(*arguments)
            upkeep._started_at -= seconds
            return upkeep

        with mock.patch.object(RedisStore, "upkeep", make_older):
            yield

    def backdate(self, task, moment, ms):
        assert self.call("HEXISTS", key("task", task.id), moment)
        self.call("HINCRBY", key("task", task.id), moment, -ms)
        queue = self.call("HGET", key("task", task.id), "queue").decode()
        self.call("ZADD", key("unhandled", queue), "XX", "INCR", -ms, task.id)

    def kept_for_ms(self, task):
        return self.call("PTTL", key("task", task.id))

    def push_raw(self, queue, *items):
        self.call("RPUSH", key("ready", queue), *items)

    @contextmanager
    def losing_a_reply(self, meanwhile=lambda: None):
        lost = []

        def lose_the_first(script, run):
            reply = run()
            if lost or script in _PREPARING:
                return reply
            lost.append(script)
            meanwhile()
            raise Dropped("reset")

        with intercepting(lose_the_first):
            yield
        assert lost

    resending = losing_a_reply  # for a call that the store then sends again by itself

    @contextmanager
    def dying_after_a_call(self):

        def die(script, run):
            reply = run()
            if script in _PREPARING:
                return reply
            raise _Died

        with intercepting(die), pytest.raises(_Died):
            yield

    @contextmanager
    def losing_writes(self):
        names = self.call("KEYS", "*")
        kept = [(one, max(0, self.call("PTTL", one)), self.call("DUMP", one)) for one in names]
        yield
        self.call("FLUSHALL")
        for name, ttl_ms, value in kept:
            if value:
                self.call("RESTORE", name, ttl_ms, value)

    def lifetimes_ms(self, task_id):
        found = [self.call("PTTL", name) for name in self.call("KEYS", f"*{task_id}*")]
        return [None if ms == -1 else ms for ms in found]

    def leftovers(self):
        lasting = (
            "meta",
            "queues",
            "queue",
            "limited",
            "functions",
            "totals",
            "tallies",
            "history",
            "by_function",
        )
        names = [name.decode() for name in self.call("KEYS", "*") if self.call("PTTL", name) == -1]
        return sorted(name for name in names if not name.startswith(tuple(map(key, lasting))))

    # The rest is for the model, with the queue "jobs", keys "a" and "b", and priorities ±5.

    def start_afresh(self):
        """Empty the store. Returns the settings of an app whose calls `mishaps` can reach."""
        self._mishaps = self._mishaps or Mishaps(self._server)
        self.call("FLUSHALL")
        return {"REDIS_URL": self._mishaps.url}

    def allow_wake_ups(self, allowed):
        self._mishaps.allow_channels(allowed)

    def mishaps(self, twice):
        """In the block, calls are refused before they get through, and with `twice` repeated."""
        return self._mishaps.around_scripts(twice, self.places)

    def untried_mishaps(self, *, durable=False):
        return self._mishaps.untried(durable)

    def places(self):
        """By id, the status of each place that holds the task."""
        found = defaultdict(list)
        replies = self.call("EVAL", _READ_PLACES, 0)  # in one call, since the model asks often
        for (status, *_), items in zip(_PLACES, replies, strict=True):
            for item in items:
                for task_id in item.split(b"\x01")[1:]:
                    found[task_id.decode()].append(status)
        return dict(found)

    def slots(self):
        """By key, how many of its slots are taken."""
        found = self.call("HGETALL", key("busy", "jobs"))
        return dict(zip(map(bytes.decode, found[::2]), map(int, found[1::2]), strict=True))
