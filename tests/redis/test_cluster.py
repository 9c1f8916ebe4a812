"""Sessions on a Cluster, where limits and priority must hold across shards."""

import pytest

from conqueue import Conqueue
from tests.redis.mishaps import intercepting
from tests.store.driver import DEATH, Driver
from tests.support.settings import configuration
from tests.support.waiting import wait_until


class Died(Exception):
    pass


@pytest.fixture
def app(cluster):
    return Conqueue(configuration(REDIS_URL=cluster.url))


def two_workers(app, **limits):
    return [Driver(app, f"{name}.1", serial=False, limits={"jobs": limits}) for name in "ab"]


def add_to_many_shards(client, count):
    for number in range(count):
        client.add_task("jobs", number)


def claim_all(child):
    return sum(len(batch.tickets) for batch in iter(lambda: child.claim(9), None))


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
