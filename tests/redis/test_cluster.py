"""On a Cluster, limits, priority, groups and children must hold across shards."""

from itertools import count

import pytest
from redis.exceptions import RedisError, ResponseError
from redis.exceptions import TimeoutError as RedisTimeout

from conqueue import Conqueue
from conqueue.lib.steps import Wait
from conqueue.store.redis.connection.routes import Routes
from conqueue.store.redis.layout import shard_in_id
from conqueue.testing.contract.driver import DEATH, Driver, ids, spawn, store_of
from tests.redis.mishaps import intercepting
from tests.support.settings import configuration
from tests.support.waiting import wait_until


class Died(Exception):
    pass


@pytest.fixture
def app(cluster):
    return Conqueue(configuration(REDIS_URL=cluster.url))


def two_workers(app, **limits):
    return [Driver(app, f"{name}.1", serial=False, limits={"jobs": limits}) for name in "ab"]


def add_to_many_shards(client, how_many):
    for number in range(how_many):
        client.add_task("jobs", number)


def claim_all(child):
    return sum(len(batch.tickets) for batch in iter(lambda: child.claim(9), None))


def key_apart_from(app, *task_ids):
    """A key whose tasks go to a shard that none of those is in."""
    taken, shard_of = set(map(shard_in_id, task_ids)), store_of(app).topology.shard_of
    return next(key for key in map(str, count()) if shard_of(key) not in taken)


def refusing(name):
    def refuse(script, run):
        if script == name:
            raise ResponseError("NOPERM not now")
        return run()

    return intercepting(refuse)


def delivering_twice():
    def repeat(script, run):
        if script == "deliver":
            run()
        return run()

    return intercepting(repeat)


def carry_all(worker):
    for _ in range(5):  # a beat carries a message one hop, and no chain here has more
        worker.catch_up()


@pytest.fixture
def parent(app, client, child):
    """A running task, its steps, and a group in another shard."""
    group = client.group()
    task = client.add_task("jobs", key=key_apart_from(app, group.id))
    steps = child.steps(batch := child.claim())
    steps.load()
    return task, batch, steps, group


def test_permits_never_exceed_max_running_and_come_back_with_a_lease(app, client):
    child, other = two_workers(app, max_running=3)
    add_to_many_shards(client, 9)
    assert (len(child.claim(9).tickets), claim_all(other)) == (1, 2)
    child.replace_child(DEATH)
    assert claim_all(other) == 1


def test_unused_permits_do_not_count_towards_a_rate(app, client):
    child, other = two_workers(app, rate=[5, 3_600_000])
    add_to_many_shards(client, 2)
    assert claim_all(child) == 2
    add_to_many_shards(client, 9)
    assert claim_all(other) == 3


def test_permits_that_a_dead_child_may_have_used_count_towards_a_rate(app, client):
    child, other = two_workers(app, rate=[5, 3_600_000])
    add_to_many_shards(client, 9)

    def die_with_permits(script, run):
        reply = run()
        if script == "permit":
            raise Died
        return reply

    with intercepting(die_with_permits), pytest.raises(Died):
        child.claim(9)
    assert other.claim(9) is None
    child.replace_child(DEATH)
    assert other.claim(9) is None


def test_a_busy_child_is_woken_for_a_more_urgent_queue(app, client):
    child = Driver(app, "worker.1", ["urgent", "jobs"])
    client.add_tasks("jobs", range(1000))
    assert child.ask().queue == "jobs"
    client.add_task("urgent")
    wait_until(lambda: child.ask().queue == "urgent", timeout=4)  # it looks by itself after 5 s


def test_a_member_in_another_shard_is_added_and_counted_once(app, client, child):
    with delivering_twice(), client.group() as group:
        options = {"group": group, "key": key_apart_from(app, group.id), "unique": "page"}
        member, again = (client.add_task("jobs", **options) for _ in range(2))
    batch = child.claim(9)
    assert (again.id, ids(batch)) == (member.id, [member.id])
    assert (child.claim(9), group.stats().unfinished) == (None, 1)
    with delivering_twice():
        child.succeed(batch)
        carry_all(child)
    stats = group.stats()
    assert (stats.status, stats.added, stats.succeeded) == ("succeeded", 1, 1)


def test_a_member_that_is_still_on_its_way_is_cancelled_with_its_group(app, client, child):
    group = client.group()
    with refusing("deliver"):
        member = client.add_task("jobs", group=group, key=key_apart_from(app, group.id))
        assert group.cancel()
    assert (store_of(app).get(member.id), group.stats().status) == (None, "waiting")
    carry_all(child)
    assert (member.status(), group.stats().status, child.claim()) == ("cancelled",) * 2 + (None,)


@pytest.mark.parametrize("is_member", [False, True], ids=["alone", "in a group"])
def test_a_child_in_another_shard_arrives_once_and_wakes_its_parent(app, child, parent, is_member):
    task, batch, steps, group = parent
    options = {"key": key_apart_from(app, task.id, group.id), "group": group if is_member else None}
    with refusing("deliver"):  # as if its worker had died right after the spawn
        step = spawn(steps, "pc0 ship", "seed", **options)
    child.settle(batch, "wait", body=steps.describe([Wait([step])]))
    assert (child.claim(), task.status()) == (None, "waiting")
    with delivering_twice():
        carry_all(child)
        own = child.claim(9)
        assert (ids(own), child.claim(9)) == ([step.child], None)
        child.succeed(own, "label")
        carry_all(child)
    assert child.steps(child.claim()).load().steps[step.id].value == b'"label"'
    assert (group.stats().added, group.stats().succeeded) == (is_member, is_member)


@pytest.mark.parametrize("is_member", [False, True], ids=["alone", "in a group"])
def test_a_child_on_its_way_is_cancelled_with_its_parent(app, client, child, parent, is_member):
    task, _, steps, group = parent
    options = {"key": key_apart_from(app, task.id, group.id), "group": group if is_member else None}
    with refusing("deliver"):
        step = spawn(steps, "pc0 ship", "seed", **options)
    assert task.cancel()
    carry_all(child)
    assert (client.handle(step.child).status(), child.claim()) == ("cancelled", None)


def test_a_child_that_its_ended_group_refuses_counts_as_cancelled(app, cluster, child, parent):
    task, batch, steps, group = parent
    group.close()
    step = spawn(steps, "pc0 ship", "seed", group=group, key=key_apart_from(app, task.id, group.id))
    child.settle(batch, "wait", body=steps.describe([Wait([step])]))
    carry_all(child)
    assert (task.status(), task.info().steps[0].status) == ("queued", "cancelled")
    assert not any(node.call("KEYS", "*#children:*") for node in cluster.nodes)


def test_a_process_that_was_frozen_during_a_call_soon_tries_that_node_again(app):
    routes = Routes(store_of(app).topology, timeout=0.5, connecting=None, insists=False)
    node = routes.open(0).node

    def is_tried():
        try:
            return routes.open(0)
        except RedisError:
            return False

    routes.recover(0, node, RedisTimeout("Timeout reading from socket"), seconds=3600)
    assert not is_tried()
    wait_until(is_tried, timeout=10)
    routes.close()
