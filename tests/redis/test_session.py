"""The session's states, as the top of session.py has them, and the replies that change them."""

import os
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from redis.exceptions import ConnectionError as Dropped
from redis.exceptions import NoPermissionError

from conqueue.store.contract import Room
from conqueue.store.redis import session
from conqueue.testing.contract.driver import Driver, outcomes, payloads, successes
from tests.redis.harness import real_redis
from tests.redis.mishaps import failing, noting_calls
from tests.support.waiting import wait_until

pytestmark = real_redis
ROOM = Room(1, {})


@pytest.fixture(autouse=True)
def no_safety_look(monkeypatch):
    """So that a wake-up which goes astray fails its test."""
    monkeypatch.setattr(session, "_SAFETY_SECONDS", 60)


@pytest.fixture
def parked(child):
    parked = child.sibling(may_claim_in_wait=True)
    assert parked.claim() is None
    return parked


@pytest.fixture
def pipe():
    reading, writing = os.pipe()
    yield reading, writing
    os.close(reading)
    os.close(writing)


def after_waits(child):
    """The next batch, as a child's loop would come by it."""
    return wait_until(lambda: child.session.wait(ROOM, 0.01, ()) or child.ask())


def fail_once(child, error):
    """Wait until the shard is no longer away, and let that one exchange fail."""
    with failing(error), noting_calls() as called:
        wait_until(lambda: child.ask() or called)


def is_parked(server):
    return server.connection.info("clients")["blocked_clients"] == 1


def test_a_queue_that_gave_tasks_is_asked_again_at_once(client, child):
    client.add_tasks("jobs", range(2))
    assert (payloads(child.ask()), child.session.exhausted) == ([0], False)
    assert payloads(child.ask()) == [1]


def test_an_empty_queue_is_not_asked_again_until_a_wake_up(client, child):
    assert (child.ask(), child.session.exhausted) == (None, True)
    with noting_calls() as called:
        child.session.wait(ROOM, 0, ())
        assert (child.ask(), called) == (None, [])
    client.add_task("jobs", "new")
    assert payloads(after_waits(child)) == ["new"]


def test_a_task_that_came_with_no_wake_up_is_found_by_looking_again(child, harness):
    assert child.ask() is None
    harness.push_raw("jobs", "1")
    assert child.ask() is None
    child.session.look_again()
    assert child.ask().payloads == [b"1"]


def test_a_sleeping_session_looks_by_itself_now_and_then(child, harness, monkeypatch):
    monkeypatch.setattr(session, "_SAFETY_SECONDS", 0.05)
    child.replace_child()
    assert child.ask() is None
    harness.push_raw("jobs", "1")
    assert after_waits(child).payloads == [b"1"]


def test_a_busy_child_goes_back_to_a_more_urgent_queue(app, client):
    child = Driver(app, "worker.1", ["urgent", "jobs"])
    client.add_tasks("jobs", range(2))
    assert child.ask().queue == "jobs"
    client.add_task("urgent")
    assert [child.ask().queue for _ in range(2)] == ["urgent", "jobs"]


def test_a_child_that_met_a_limit_is_woken_when_there_is_room(client, child, other):
    child.limit(max_running=1)
    client.add_tasks("jobs", range(2))
    batch = child.claim()
    assert (other.ask(), other.session.exhausted) == (None, True)
    child.succeed(batch)
    assert payloads(after_waits(other)) == [1]


def test_one_call_delivers_and_claims(client, child):
    done, _ = client.add_tasks("jobs", range(2))
    child.session.report(successes(child.claim()))
    assert (child.session.delivered, child.runner.deliveries) == (False, 0)
    with noting_calls() as called:
        assert payloads(child.ask()) == [1]
    assert (len(called), child.runner.deliveries, done.status()) == (1, 1, "succeeded")


def test_with_no_room_it_claims_nothing(client, child):
    _, spare = client.add_tasks("jobs", range(2))
    child.session.report(successes(child.claim()))
    assert (child.session.exchange(None), spare.status()) == (None, "queued")


def test_outcomes_are_kept_while_redis_is_unreachable(client, child):
    task = client.add_task("jobs")
    batch = child.claim()
    with failing(Dropped("reset")):
        assert not child.offer(successes(batch, "kept"))
    assert (child.session.exhausted, child.runner.deliveries) == (False, 0)
    wait_until(child.offer)
    assert (task.result(timeout=0), child.runner.deliveries) == ("kept", 1)


def test_a_shard_that_is_away_is_passed_over(child, monkeypatch):
    monkeypatch.setattr(session, "_RETRY_SECONDS", 60)
    fail_once(child, Dropped("reset"))
    with noting_calls() as called:
        assert (child.ask(), child.session.exhausted, called) == (None, False, [])


@pytest.mark.parametrize(
    ("error", "kind"), [(Dropped("reset"), "outage"), (NoPermissionError("no"), "refusal")]
)
def test_it_complains_from_the_third_failure_and_says_when_all_is_well(child, error, kind):
    counts = []
    for _ in range(3):
        fail_once(child, error)
        counts.append(len(child.complaints))
    assert (counts, child.complaints[0].kind) == ([0, 0, 1], kind)
    wait_until(lambda: child.ask() or child.session.exhausted)
    assert child.complaints[1:] == [None]


def test_failures_that_are_not_in_a_row_bring_no_complaint(child):
    for _ in range(3):
        child.session.look_again()
        fail_once(child, Dropped("reset"))
        wait_until(lambda: child.ask() or child.session.exhausted)
    assert not any(child.complaints)


def test_nothing_is_claimed_while_a_full_redis_refuses_outcomes(client, child, redis_server):
    tasks = client.add_tasks("jobs", range(3))
    redis_server.call("CONFIG", "SET", "maxmemory", 1)
    large = b'"%b"' % (b"x" * 1_500_000)
    child.settle(child.claim(), "succeed", 600_000, large)  # which uses up the overdraft
    assert not child.offer(outcomes(child.claim(), "succeed", 600_000, large))
    [trouble] = child.complaints
    assert trouble.kind == "wait" and "is full" in trouble.message
    wait_until(lambda: child.ask() or len(child.complaints) == 2)
    assert [task.status() for task in tasks] == ["succeeded", "running", "queued"]

    redis_server.call("CONFIG", "SET", "maxmemory", 0)
    assert payloads(wait_until(child.ask)) == [2]
    assert (tasks[1].status(), child.complaints[-1]) == ("succeeded", None)


def test_a_child_whose_lease_has_not_arrived_tries_again_without_complaint(app, client):
    task, child = client.add_task("jobs", 1), Driver(app, "worker.1", started=False)
    with noting_calls() as called:
        wait_until(lambda: child.ask() or len(called) > 3)
    assert (task.status(), child.session.exhausted) == ("queued", False)
    child.catch_up()
    assert (payloads(after_waits(child)), child.complaints) == ([1], [])


def test_a_lost_reply_hands_back_only_what_the_child_never_heard_of(client, child, harness):
    held, *_ = client.add_tasks("jobs", range(4))
    batch = child.claim()
    with harness.losing_a_reply():
        assert payloads(wait_until(lambda: child.ask(2))) == [1, 2]
    assert (client.queue("jobs").stats().running, any(child.complaints)) == (3, False)
    child.succeed(batch, "still its own")
    assert held.result(timeout=0) == "still its own"


def test_outcomes_whose_reply_was_lost_count_once(client, child, harness):
    task = client.add_task("jobs")
    child.session.report(outcomes(child.claim(), "retry", 60_000))
    with harness.losing_a_reply():
        wait_until(child.offer)
    assert (len(task.info().errors), child.runner.deliveries) == (1, 1)


def test_one_exchange_gets_past_tasks_that_have_expired(client, child):
    late = client.add_tasks("jobs", range(3), expires=0.001)
    client.add_task("jobs", "live")
    wait_until(lambda: time.time() > late[-1].info().added_at.timestamp() + 0.01)
    assert payloads(child.ask()) == ["live"]


def test_a_listening_child_is_woken_by_a_descriptor(child, pipe):
    assert child.ask() is None
    os.write(pipe[1], b"!")
    started = time.monotonic()
    assert child.session.wait(ROOM, 60, pipe[:1]) is None
    assert time.monotonic() - started < 4  # its subscription would end the wait after 5 s


def test_a_parked_child_gets_its_task_with_the_wake_up(client, parked, redis_server):
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(parked.session.wait, ROOM, 60, ())
        wait_until(lambda: is_parked(redis_server))
        client.add_task("jobs", "new")
        assert payloads(waiting.result(timeout=20)) == ["new"]


def test_a_descriptor_ends_parking_and_withdraws_the_claim(client, parked, redis_server, pipe):
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(parked.session.wait, ROOM, 60, pipe[:1])
        wait_until(lambda: is_parked(redis_server))
        os.write(pipe[1], b"!")
        assert waiting.result(timeout=20) is None
    wait_until(lambda: not is_parked(redis_server))
    assert client.add_task("jobs", "new").status() == "queued"
    assert payloads(parked.ask()) == ["new"]


def test_a_parked_child_takes_no_task_that_expires_since_it_may_be_dead(client, parked):
    task = client.add_task("jobs", 1, expires=60)
    assert (parked.session.wait(ROOM, 60, ()), task.status()) == (None, "queued")
    assert payloads(parked.ask()) == [1]


@pytest.mark.parametrize(("serial", "room"), [(False, ROOM), (True, None)])
def test_only_a_serial_child_with_room_parks(client, child, serial, room):
    waiting = child.sibling(may_claim_in_wait=True, serial=serial)
    assert waiting.claim() is None
    task = client.add_task("jobs")
    assert (waiting.session.wait(room, 0.01, ()), task.status()) == (None, "queued")


def test_a_child_that_may_not_block_listens_instead(client, parked, redis_server):
    redis_server.call("ACL", "SETUSER", "default", "-blpop")
    assert parked.session.wait(ROOM, 60, ()) is None
    parked.session.wait(ROOM, 0, ())
    assert parked.ask() is None
    client.add_task("jobs", "new")
    assert (payloads(after_waits(parked)), parked.complaints) == (["new"], [])


def test_after_a_reconnect_it_delivers_and_is_woken(client, child):
    task = client.add_task("jobs")
    batch = child.claim()
    child.session.reconnect()
    child.succeed(batch)
    child.session.wait(ROOM, 0, ())
    assert (child.ask(), task.status()) == (None, "succeeded")
    client.add_task("jobs", "new")
    assert payloads(after_waits(child)) == ["new"]
