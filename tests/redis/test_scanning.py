"""Searches and changes to many tasks: across shards, in few calls, and on what format 1 left."""

import pytest

from conqueue import Conqueue
from conqueue.lib.records import LISTED
from conqueue.store.redis.layout import shard_in_id
from conqueue.testing.contract.driver import Driver, store_of
from conqueue.testing.contract.test_searching import a_moment_between, add_failed, fail_all
from tests.redis.format_1 import dump
from tests.redis.harness import key, real_redis
from tests.redis.mishaps import intercepting
from tests.support.settings import configuration


def test_tasks_are_found_and_changed_in_every_shard(cluster):
    app = Conqueue(configuration(REDIS_URL=cluster.url))
    client, child, queue = app.client(), Driver(app, "worker.1"), app.client().queue("jobs")
    tasks = [task for _ in range(12) for task in client.add_tasks("jobs", ["old"] * 100)]
    # A task with a key is not in the shard that its own id suggests.
    tasks += [client.add_task("jobs", "old", task_id=f"own-{n}", key=f"k{n}") for n in range(6)]
    ids = [task.id for task in tasks]
    assert len(set(map(shard_in_id, ids))) > 2
    assert [info.id for info in store_of(app).previews(ids[::-10])] == ids[::-10]
    assert [info.id for info in queue.page(offset=90, count=250)] == [*queue.task_ids()][90:340]
    fail_all(child)

    search = queue.search("", status="failed")
    found = [one.id for one in search.step()]
    until = a_moment_between(child.store)
    assert client.change_tasks("retry", found[:50]) == 50
    fail_all(child)
    found += [task.id for task in client.search("", status="failed", after=search.next)]

    assert sorted(found) == sorted(ids)
    own = {*ids[-6:], *found[50:80]}
    assert client.change_tasks("delete", own) == len(own)
    again = len(set(found[:50]) - own)
    assert queue.delete_failed(until=until) == len(ids) - len(own) - again
    assert queue.stats().failed == again


def test_all_that_format_1_left_is_found(redis_server, redis_connection):
    dump.load(redis_connection)
    client = Conqueue(configuration(REDIS_URL=redis_server.url)).client()
    for status in LISTED:
        found = {task.id for task in client.search("", status=status)}
        assert (
            found == {one for queue in client.queues() for one in queue.task_ids(status)} != set()
        )


@real_redis
def test_a_failed_list_that_is_not_in_order_of_time_is_read_whole(client, child, harness):
    """Format 1 rotated it, and a clock can be set back."""
    failed = add_failed(client, child, 1200)
    harness.call("HINCRBY", key("task", failed[3]), "ended", 3_600_000)
    harness.call("HINCRBY", key("task", failed[1100]), "ended", -3_600_000)
    found = []
    for task in client.queue("jobs").search("", status="failed"):
        found.append(task.id)
        if len(found) == 1:
            client.change_tasks("delete", failed[990:1010])
    assert found == failed[:1000] + failed[1010:]


@real_redis
@pytest.mark.parametrize("change", ["retry", "delete"])
def test_a_page_and_a_change_take_few_calls_and_search_no_list(client, child, harness, change):
    failed, scripts = add_failed(client, child, 600), []
    harness.call("CONFIG", "RESETSTAT")
    with intercepting(lambda script, run: scripts.append(script) or run()):
        assert len(client.queue("jobs").page("failed")) == 50
        assert client.change_tasks(change, failed[::2]) == 300
    assert len(scripts) < 12
    assert b"cmdstat_lpos" not in harness.call("INFO", "commandstats")
