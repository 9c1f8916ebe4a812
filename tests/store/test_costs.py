"""What a call costs does not grow with the queues, the claims or another queue's timers."""

from contextlib import contextmanager

import pytest

from conqueue import Conqueue
from conqueue.lib.outcomes import Outcome, Report
from conqueue.store.redis import claiming, reports
from tests.store.driver import TTL_MS, Driver, payloads, successes
from tests.support.settings import configuration
from tests.support.waiting import wait_until


@pytest.fixture
def app(redis_server):
    """Only a real Redis counts commands, or fills up."""
    return Conqueue(configuration(REDIS_URL=redis_server.url))


@contextmanager
def commands(server):
    """Gives a dict that, after the block, has how often each command ran."""
    counts = {}
    server.call("CONFIG", "RESETSTAT")
    yield counts
    stats = server.connection.info("commandstats")
    counts.update({name[8:]: one["calls"] for name, one in stats.items()})


def test_a_status_and_a_count_read_no_other_claim(client, child, redis_server):
    tasks = client.add_tasks("jobs", range(1000))

    def cost():
        with commands(redis_server) as counts:
            assert (tasks[0].status(), tasks[-1].status()) == ("running", "queued")
            running = client.queue("jobs").stats().running
        return running, counts

    child.claim(2, serial=False)
    cost()  # loads the scripts
    _, with_one = cost()
    for _ in range(400):
        child.claim(2, serial=False)
    assert cost() == (802, with_one)
    assert not {"hgetall", "hvals", "hscan"} & with_one.keys() and with_one.get("hkeys", 0) == 0


@pytest.mark.parametrize("wave", [{"delay": 60}, {"expires": 60}], ids=["due", "expired"])
def test_timers_take_turns(client, child, redis_server, wave):
    client.add_tasks("bulk", range(3000), **wave)
    urgent = client.add_task("jobs", "urgent", delay=120)
    # As if that time had passed: the wave fell due a minute before the urgent task.
    for name in ("timers", "deadlines", "scheduled:bulk", "scheduled:jobs"):
        redis_server.call("ZUNIONSTORE", f"conqueue#{name}", 1, f"conqueue#{name}", "WEIGHTS", 0.9)
    assert child.upkeep().next_timer_ms == 0
    assert urgent.status() == "queued"


def test_a_full_redis_takes_outcomes_that_free_room_and_few_that_do_not(
    client, child, redis_server
):
    tasks = client.add_tasks("jobs", range(40))
    redis_server.call("CONFIG", "SET", "maxmemory", 1)
    words = []
    for _ in range(5):
        batch = child.claim()
        words.append(child.exchange(large := own_result(batch, 400_000)).word)
    assert words == ["empty"] * 3 + ["full"] * 2 and tasks[4].status() == "running"

    assert child.exchange(large, stopping=True).word == "empty"
    assert child.exchange(successes(child.claim(20))).word == "empty"
    redis_server.call("CONFIG", "SET", "maxmemory", 0)
    assert child.exchange(own_result(child.claim(), 400_000)).word == "empty"


def own_result(batch, size):
    result = b'"%b"' % (b"x" * size)
    return Report(
        0, batch.claim, TTL_MS, [], [Outcome(batch.entries[0], "succeed", TTL_MS, result)]
    )


@pytest.mark.parametrize("body", [b"{}", b"x" * 300_000], ids=["many", "large"])
def test_reports_are_sent_in_portions_that_lose_nothing(body):
    outcomes = [Outcome(b"\x01%d" % n, "retry", 1, body) for n in range(1500)]
    back = [Outcome(b"\x01back%d" % n, "hand_back") for n in range(1000)]
    rest, sent = [Report(0, 1, 0, [], outcomes + back), Report(0, 2, 0, [], outcomes[:1])], []
    while rest:
        now, rest = reports.portion(rest)
        _, arguments = reports.pack(now)
        assert len(arguments) < 3990 and sum(len(one) for one in arguments[5::4]) < 2**20 + 40_000
        sent += [outcome for report in now for outcome in report.outcomes]
    assert sent == outcomes + back + outcomes[:1]


class Rostered(Driver):
    def __init__(self, app, count, weights=None):
        self.roster = {"name": "*r", "queues": [f"q{n}" for n in range(count)]}
        self.roster |= {"weights": weights} if weights else {}
        super().__init__(app, "worker.1", ["*r"])
        self.upkeep(scan=self.roster["queues"])

    def declaration(self):
        return super().declaration(queues=self.roster["queues"], rosters=[self.roster])

    def next_task(self, *skip):
        batch = self.claim(wants=[("*r", 1, {}, skip)])
        return batch and payloads(batch)[0]


def test_a_claim_from_a_roster_costs_the_same_at_any_size(app, client, redis_server):
    def cost(count):
        redis_server.call("FLUSHALL")
        child = Rostered(app, count)
        client.add_task("q0", "loads the scripts"), child.next_task(), child.next_task()
        with commands(redis_server) as counts:
            client.add_task(f"q{count - 1}", "last")
            assert (child.next_task(), child.next_task()) == ("last", None)
            child.upkeep()
        return counts

    assert cost(5000) == cost(20)


def test_a_roster_keeps_the_order_of_its_queues_and_finds_every_kind_of_task(app, client):
    client.add_task("q900", "from before")
    child = Rostered(app, 1200)
    client.add_task("q1100", "keyed", key="k")
    client.add_task("q700", "delayed", delay=60)
    client.queue("q5").pause()
    client.add_task("q5", "paused")
    client.add_task("q2", "skipped")
    child.redis("RPUSH", "conqueue:q1199", '{"data": "raw"}')
    child.upkeep(skip_ms=120_000, scan=child.roster["queues"])
    found = [child.next_task("q2") for _ in range(5)]
    assert found == ["delayed", "from before", "keyed", {"data": "raw"}, None]
    client.queue("q5").resume()
    assert [child.next_task() for _ in range(3)] == ["skipped", "paused", None]


@pytest.mark.parametrize("block", ["paused", "rate", "max_running", "rate_per_key"])
def test_queues_whose_tasks_must_wait_cost_a_rosters_claims_nothing(
    app, client, redis_server, block
):
    def cost(count):
        redis_server.call("FLUSHALL")
        child = Rostered(app, count + 1)
        for queue in child.roster["queues"][:-1]:
            client.add_tasks(queue, ["blocked"], key="k")
            BLOCKS[block](child, queue)
        idle = {"scan": child.roster["queues"], "burst": None}
        assert child.next_task() is None
        child.upkeep(**idle)
        client.add_task(f"q{count}", "loads the script"), child.next_task(), child.next_task()
        with commands(redis_server) as counts:
            client.add_task(f"q{count}", "free")
            assert (child.next_task(), child.next_task()) == ("free", None)
            child.upkeep(**idle)
        return child, counts

    (_, with_few), (child, with_many) = cost(20), cost(300)
    assert with_few == with_many
    assert child.upkeep(scan=child.roster["queues"]).work_left == (block != "paused")


def fill_permits(child, queue):
    child.redis("HSET", f"conqueue#queue:{queue}", "limits", '{"max_running": 1}')
    claiming.permit(child.link, queue, lease=child.lease, running=1, used=0, wanted=0)


def spend_key_rate(child, queue):
    child.redis("HSET", f"conqueue#queue:{queue}", "limits", '{"rate_per_key": [1, 60000]}')
    child.redis("ZADD", f"conqueue#rate:{queue} k", child.link.run(0, "time"), "claim")


BLOCKS = {
    "paused": lambda child, queue: child.link.run(0, "pause", queue=queue, paused=True),
    "rate": lambda child, queue: claiming.close(child.link, 0, queue, 60_000),
    "max_running": fill_permits,
    "rate_per_key": spend_key_rate,
}


def test_a_queue_that_was_set_aside_returns_with_a_permit_or_its_rate(app, client):
    child = Rostered(app, 20)
    client.add_task("q1", "limited"), client.add_task("q2", "closed")
    fill_permits(child, "q1"), claiming.close(child.link, 0, "q2", 300)
    assert child.next_task() is None
    wait_until(lambda: child.upkeep() and child.next_task() == "closed")
    claiming.permit(child.link, "q1", lease=child.lease, running=0, used=0, wanted=0)
    assert child.exchange(wants=[("*r", 1, {}, [])]).word == "limited"


def test_errors_on_a_full_redis_do_not_wait_for_results_to_expire(client, child, redis_server):
    client.add_tasks("jobs", range(9))
    redis_server.call("CONFIG", "SET", "maxmemory", 1)
    words = [child.exchange(own_result(child.claim(), 600_000)).word for _ in range(3)]
    child.settle(child.claim(), "fail")
    assert (words[-1], client.queue("jobs").stats().failed) == ("full", 1)


def test_a_rosters_queues_share_by_weight_and_save_nothing_up(app, client):
    child = Rostered(app, 20, {"q7": 3})
    client.add_tasks("q7", ["heavy"] * 200)
    for _ in range(100):
        child.next_task()
    client.add_tasks("q1", ["light"] * 200)
    assert 24 <= [child.next_task() for _ in range(100)].count("light") <= 26
