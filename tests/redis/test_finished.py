"""The lists of finished tasks: what they cost, and when they go."""

from conqueue.testing.contract.driver import store_of, successes
from tests.redis.harness import key, real_redis

pytestmark = real_redis


def lists(server):
    return server.call("KEYS", key("finished", "*"))


def test_a_batch_leaves_a_line_for_each_bucket_that_goes_with_it(client, child, redis_server):
    client.add_task("jobs", "lasting")
    child.succeed(child.claim(), ttl_ms=10**9)
    client.add_tasks("jobs", range(1000))
    child.succeed(child.claim(1000), ttl_ms=60_000)
    brief, lasting = sorted(lists(redis_server), key=lambda name: redis_server.call("PTTL", name))
    assert (redis_server.call("LLEN", brief), redis_server.call("LLEN", lasting)) == (4, 1)
    assert 0 < redis_server.call("PTTL", brief) <= 60_000


def test_a_listing_ends_after_the_clock_has_gone_back(app, client, child, redis_server):
    tasks = client.add_tasks("jobs", range(12))
    for _ in tasks:
        child.succeed(child.claim(), ttl_ms=10**12)
    [name] = lists(redis_server)
    for index in range(3, 8):
        ended, rest = redis_server.call("LINDEX", name, index).split(b" ", 1)
        redis_server.call("LSET", name, index, b"%d %b" % (int(ended) + 5000, rest))
    found, cursor = [], None
    for _ in range(12):
        glances, cursor = store_of(app).scan_ended("jobs", "succeeded", cursor, 1)
        found += [glance.id for glance in glances]
        if not cursor:
            break
    assert (cursor, found[0], found[-1]) == (None, tasks[-1].id, tasks[0].id)
    assert len(found) == len(set(found))


def test_slow_tasks_that_are_exchanged_one_for_one_are_listed_and_counted(client, child):
    names = [None, "own id", None]
    tasks = [client.enqueue("slow", queue="jobs", task_id=name) for name in names]
    batch = child.claim()
    while batch:
        report = successes(batch)
        report.note_time("slow", 1, 10**9)
        child.session.report(report)
        batch = child.ask()
    assert [*client.queue("jobs").task_ids("succeeded")] == [task.id for task in reversed(tasks)]
    [slow] = client.queue("jobs").activity().functions
    assert (slow.succeeded, slow.attempts, slow.run_seconds) == (3, 3, 3)
