"""A Redis that has reached its maxmemory still drains."""

from conqueue.lib.names import ENDINGS_SUFFIX
from conqueue.testing.contract.driver import Hooked, outcomes, successes
from tests.redis.harness import key, real_redis
from tests.support.waiting import wait_until

pytestmark = real_redis


def offer_result(child, size):
    return child.offer(outcomes(child.claim(), "succeed", 60_000, b'"%b"' % (b"x" * size)))


def test_it_takes_outcomes_that_free_room_and_few_that_do_not(client, child, redis_server):
    tasks = client.add_tasks("jobs", range(40))
    children = [child.sibling() for _ in range(5)]
    redis_server.call("CONFIG", "SET", "maxmemory", 1)
    assert [offer_result(one, 400_000) for one in children] == [True] * 3 + [False] * 2
    assert tasks[4].status() == "running"

    children[4].session.stop()
    wait_until(children[4].offer)
    assert tasks[4].status() == "succeeded"
    assert child.offer(successes(child.claim(20)))
    redis_server.call("CONFIG", "SET", "maxmemory", 0)
    assert offer_result(child, 400_000)


def test_errors_do_not_wait_for_results_to_expire(client, child, redis_server):
    client.add_tasks("jobs", range(9))
    children = [child.sibling() for _ in range(3)]
    redis_server.call("CONFIG", "SET", "maxmemory", 1)
    taken = [offer_result(one, 600_000) for one in children]
    child.settle(child.claim(), "fail")
    assert (taken[-1], client.queue("jobs").stats().failed) == (False, 1)


def test_it_drains_while_hooks_run_and_holds_back_while_they_do_not(app, client, redis_server):
    child = Hooked(app, "worker.1")
    client.add_tasks("jobs", range(8000))
    redis_server.call("CONFIG", "SET", "maxmemory", 1)
    while child.offer(successes(child.claim(16), ttl_ms=0)):
        pass
    assert 0 < redis_server.call("LLEN", key("ready", "jobs" + ENDINGS_SUFFIX)) < 8000
    child.session.stop()
    wait_until(child.offer)
    child.replace_child()
    ended = len(child.endings())
    while batch := child.claim(16):
        assert child.offer(successes(batch, ttl_ms=0))
        ended += len(child.endings())
    assert ended == 8000
