"""What a call costs does not grow with the queues, the claims or another queue's timers."""

from contextlib import contextmanager

import pytest

from conqueue.lib.outcomes import describe_error
from conqueue.store.redis import upkeep
from conqueue.store.redis.connection.route import Route
from conqueue.testing.contract.driver import Driver, outcomes, payloads
from tests.redis.harness import key, real_redis
from tests.support.waiting import wait_until

pytestmark = real_redis  # fakeredis counts no commands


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

    child.replace_child(serial=False)
    child.claim(2)
    cost()  # loads the scripts
    _, with_one = cost()
    for _ in range(400):
        child.claim(2)
    assert cost() == (802, with_one)
    assert not {"hgetall", "hvals", "hscan"} & with_one.keys() and with_one.get("hkeys", 0) == 0


@pytest.mark.parametrize("wave", [{"delay": 60}, {"expires": 60}], ids=["due", "expired"])
def test_timers_take_turns(client, child, redis_server, wave):
    client.add_tasks("bulk", range(3000), **wave)
    urgent = client.add_task("jobs", "urgent", delay=120)
    # As if that time had passed: the wave fell due a minute before the urgent task.
    for name in (
        key("timers"),
        key("deadlines"),
        key("scheduled", "bulk"),
        key("scheduled", "jobs"),
    ):
        redis_server.call("ZUNIONSTORE", name, 1, name, "WEIGHTS", 0.9)
    assert child.catch_up().next_timer_ms == 0
    assert urgent.status() == "queued"


@pytest.mark.parametrize(("count", "size"), [(1500, 1), (12, 300_000)], ids=["many", "large"])
def test_reports_are_sent_in_portions_that_lose_nothing(client, child, monkeypatch, count, size):
    client.add_tasks("jobs", range(count + 1000))
    batches = [child.claim(count // 2), child.claim(count // 2), child.claim(1000)]
    error = describe_error("E", "", "@").replace(b"@", b"x" * size)
    reports = [outcomes(batch, "retry", 60_000, error) for batch in batches[:2]]
    evaluate, sent = Route.evaluate, []

    def note(route, script, arguments):
        sent.append(arguments)
        return evaluate(route, script, arguments)

    with monkeypatch.context() as patch:
        patch.setattr(Route, "evaluate", note)
        assert child.offer(*reports, outcomes(batches[2], "hand_back", body=b""))
    assert len(sent) > 1 and max(map(len, sent)) < 3990
    for arguments in sent:
        assert sum(len(one) for one in arguments if not isinstance(one, int)) < 2**20 + 40_000
    assert client.queue("jobs").stats().scheduled == count
    assert payloads(child.claim(1000)) == list(range(count, count + 1000))


class Rostered(Driver):
    """It has so many queues that it names most of them by a roster."""

    def __init__(self, app, count, lease="worker.1", **options):
        super().__init__(app, lease, [f"q{n}" for n in range(count)], **options)

    def next_task(self):
        batch = self.claim()
        return batch and payloads(batch)[0]

    def beat_now(self):
        self.upkeep.grant(f"{self.worker}.{next(self._numbers)}")  # which makes one due
        self.upkeep.beat()


def test_a_claim_from_a_roster_costs_the_same_at_any_size(app, client, redis_server, monkeypatch):
    monkeypatch.setattr(upkeep, "_SCANNED_PER_SECOND", 0.001)  # a scan does read every queue

    def cost(count):
        redis_server.call("FLUSHALL")
        child = Rostered(app, count)
        client.add_task("q9", "loads the scripts"), child.next_task(), child.next_task()
        child.beat_now()
        with commands(redis_server) as counts:
            client.add_task(f"q{count - 1}", "last")
            assert (child.next_task(), child.next_task()) == ("last", None)
            child.beat_now()
        return counts

    assert cost(5000) == cost(20)


def test_a_roster_keeps_the_order_of_its_queues_and_finds_every_kind_of_task(app, client, harness):
    client.add_task("q900", "from before")
    child = Rostered(app, 1200, limits={"q8": {"max_running": 1}})
    client.add_tasks("q8", ["running", "limited"])
    running = child.claim()
    client.add_task("q1100", "keyed", key="k")
    client.add_task("q700", "delayed", delay=60)
    client.queue("q9").pause()
    client.add_task("q9", "paused")
    harness.push_raw("q1199", '{"data": "raw"}')
    child.catch_up(skip_ms=120_000)
    found = [child.next_task() for _ in range(5)]
    assert found == ["delayed", "from before", "keyed", {"data": "raw"}, None]
    client.queue("q9").resume()
    child.succeed(running)
    assert [child.next_task() for _ in range(3)] == ["limited", "paused", None]


LIMITS = {
    "paused": {"ordered": True},
    "rate": {"rate": [1, 60_000]},
    "max_running": {"max_running": 1},
    "rate_per_key": {"rate_per_key": [1, 60_000]},
}


@pytest.mark.parametrize("block", LIMITS)
def test_queues_whose_tasks_must_wait_cost_a_rosters_claims_nothing(
    app, client, redis_server, block
):
    def cost(count):
        redis_server.call("FLUSHALL")
        limits = {f"q{n}": LIMITS[block] for n in range(count)}
        child = Rostered(app, count + 1, limits=limits, burst=False)
        for queue in limits:
            client.add_tasks(queue, ["uses up the limit", "blocked"], key="k")
            if block == "paused":
                client.queue(queue).pause()
        assert "blocked" not in list(iter(child.next_task, None))
        child.catch_up()
        client.add_task(f"q{count}", "loads the script"), child.next_task(), child.next_task()
        with commands(redis_server) as counts:
            client.add_task(f"q{count}", "free")
            assert (child.next_task(), child.next_task()) == ("free", None)
            child.catch_up()
        return limits, counts

    (_, with_few), (limits, with_many) = cost(20), cost(300)
    assert with_few == with_many
    for queue in list(limits)[:4]:  # these are named, and so are not in the roster
        client.queue(queue).purge()
    burst = Rostered(app, 301, "burst.1", limits=limits)
    assert burst.catch_up().has_work == (block != "paused")


def test_a_queue_that_was_set_aside_returns_with_its_room_or_its_rate(app, client):
    child = Rostered(app, 20, limits={"q8": {"max_running": 1}, "q9": {"rate": [1, 1000]}})
    client.add_tasks("q8", ["running", "limited"]), client.add_tasks("q9", ["first", "closed"])
    running = child.claim()
    assert (child.next_task(), child.next_task()) == ("first", None)
    wait_until(lambda: child.catch_up() and child.next_task() == "closed")
    child.succeed(running)
    assert child.next_task() == "limited"


def test_a_rosters_queues_share_by_weight_and_save_nothing_up(app, client):
    app.reconfigure(QUEUES={"q7": {"weight": 3}})
    child = Rostered(app, 20)
    client.add_tasks("q7", ["heavy"] * 200)
    for _ in range(100):
        child.next_task()
    client.add_tasks("q1", ["light"] * 200)
    assert 24 <= [child.next_task() for _ in range(100)].count("light") <= 26
