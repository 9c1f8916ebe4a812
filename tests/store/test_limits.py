import pytest

from tests.store.driver import DEATH, Driver, payloads
from tests.support.waiting import wait_until

HOUR_MS = 3_600_000


@pytest.fixture(params=[{}, {"meta": {}}], ids=["plain", "own hash"])
def add(request, client):
    """Adds tasks whose key is their first letter, in each of the two stored forms."""
    return lambda *names: [client.add_task("jobs", n, key=n[0], **request.param) for n in names]


def test_keys_take_turns_and_count_as_queued(client, child, add):
    tasks = add("a1", "a2", "a3", "b1", "c1", "c2")
    assert (list(client.queue("jobs").tasks()), len(client.queue("jobs"))) == (tasks, 6)
    assert client.list_lengths() == {"conqueue:jobs": 6}
    assert tasks[0].info().key == "a"
    batch = child.claim(9)
    assert payloads(batch) == ["a1", "b1", "c1", "a2", "c2", "a3"]
    child.succeed(batch)
    child.leave()
    assert child.leftovers() == []


def test_keyed_and_unkeyed_tasks_do_not_starve_each_other(client, child, add):
    add("a1", "a2", "a3")
    client.add_tasks("jobs", [1, 2, 3])
    assert [payloads(child.claim())[0] for _ in range(4)] == [1, "a1", 2, "a2"]


def test_any_text_is_a_key(client, child):
    for key in ["a b", "3 x\n\0\1", "ключ{}", "a"]:
        task = client.add_task("jobs", key, key=key)
        batch = child.claim()
        assert (payloads(batch), batch.key_of(batch.entries[0]), task.info().key) == (
            [key],
            key,
            key,
        )
        child.succeed(batch)
    child.leave()
    assert child.leftovers() == []


def test_a_key_runs_no_more_than_its_limit(child, other, add):
    child.limit(max_running_per_key=2)
    tasks = add("a1", "a2", "a3", "b1")
    batch = child.claim(9)
    assert (payloads(batch), other.claim(9)) == (["a1", "b1", "a2"], None)
    assert tasks[2].info().waiting_for == "the max_running_per_key limit"
    child.succeed(batch, only=slice(1))
    assert payloads(other.claim(9)) == ["a3"]


def test_slots_come_back_with_a_dead_lease(child, other, add):
    child.limit(max_running_per_key=2)
    add("a1", "a2", "a3")
    child.claim(9)
    other.reap(child)
    assert (payloads(other.claim(9)), other.claim(9)) == (["a1", "a2"], None)


@pytest.mark.parametrize(
    ("verb", "ms"), [("retry", 60_000), ("retry", 0), ("later", 60_000), ("crash", 0)]
)
def test_an_ordered_key_waits_for_its_first_task(child, add, verb, ms):
    child.limit(ordered=True)
    _, second = add("a1", "a2")
    child.settle(child.claim(9), verb, ms, DEATH)
    if ms:
        assert child.claim(9) is None
        assert second.info().waiting_for == "an earlier task of its ordered key"
        child.upkeep(skip_ms=HOUR_MS)
    batch = child.claim(9)
    assert (payloads(batch), child.claim(9)) == (["a1"], None)
    child.succeed(batch)
    assert payloads(child.claim(9)) == ["a2"]


def test_an_ordered_key_goes_on_when_its_first_task_is_cancelled(child, add):
    child.limit(ordered=True)
    first, second, _ = add("a1", "a2", "a3")
    child.settle(child.claim(), "retry", 60_000)
    assert second.cancel() and first.cancel()
    assert payloads(child.claim(9)) == ["a3"]


def test_a_rate_per_key_holds_back_that_key_alone(child, add):
    child.limit(rate_per_key=[2, HOUR_MS])
    tasks = add("a1", "a2", "a3", "b1")
    batch = child.claim(9, serial=False)
    child.succeed(batch)
    assert (payloads(batch), child.claim(9)) == (["a1", "b1", "a2"], None)
    assert (tasks[0].info().key, tasks[2].info().waiting_for) == ("a", "the rate_per_key limit")
    child.limit()
    assert payloads(child.claim(9)) == ["a3"]


def test_a_serial_child_spends_a_rate_only_on_what_it_starts(child, add):
    child.limit(rate_per_key=[2, HOUR_MS])
    add("a1", "a2", "b1")
    assert payloads(child.claim(9)) == ["a1"]


def test_at_front_goes_ahead_of_other_keys_but_only_once(client, child, add):
    add("a1", "b1")
    client.add_task("jobs", "z1", key="z", at_front=True)
    child.settle(batch := child.claim(), "later")
    assert payloads(batch) + payloads(child.claim(9)) == ["z1", "a1", "b1", "z1"]


def test_a_rate_opens_again_after_its_window(child, add):
    child.limit(rate_per_key=[1, 100])
    first, second = add("a1", "a2")
    child.claim(9)
    wait_until(lambda: child.claim(9))
    assert (second.info().started_at - first.info().started_at).total_seconds() > 0.1


def test_later_for_a_whole_key_holds_back_new_tasks_too(child, add):
    add("a1", "a2")
    child.settle(child.claim(), "later_key", 60_000)
    late, _ = add("a3", "b1")
    assert payloads(child.claim(9)) == ["b1"]
    assert "Later(whole_key=True)" in late.info().waiting_for
    child.upkeep(skip_ms=HOUR_MS)
    assert sorted(payloads(child.claim(9))) == ["a1", "a2", "a3"]


def test_a_purge_frees_keys(client, child, add):
    child.limit(ordered=True)
    add("a1", "a2", "b1")
    child.settle(child.claim(), "retry", 60_000)
    assert client.queue("jobs").purge() == 3
    child.upkeep(skip_ms=HOUR_MS)
    child.leave()
    assert child.leftovers() == []


def test_permits_never_exceed_max_running_and_come_back_with_a_lease(client, child, other):
    child.limit(max_running=3)
    task = client.add_task("jobs", 1)
    assert child.exchange(count=1).word == "limited"
    assert (child.permit(2), other.permit(2), other.permit(2, running=1, used=1)) == (2, 1, 0)
    assert task.info().waiting_for == "the max_running limit"
    other.reap(child)
    assert other.permit(9, running=1) == 2


def test_unused_permits_do_not_count_towards_a_rate(child, other):
    child.limit(rate=[5, HOUR_MS])
    assert (child.permit(9), other.permit(1)) == (5, 0)
    child.permit(used=2)
    assert other.permit(9) == 3
    other.release(DEATH)  # it may have used them
    assert child.permit(9) == 0


def test_the_latest_worker_to_start_sets_the_limits(child, other, add):
    add("a1", "a2", "a3")
    child.limit(max_running_per_key=2)
    other.limit(max_running_per_key=1, age_ms=60_000)
    assert payloads(other.claim(9)) == ["a1", "a2"]


def test_a_worker_that_sets_no_limits_removes_them_only_once_their_owners_have_left(
    app, child, other, add
):
    add("a1", "a2", "a3")
    child.limit(ordered=True, age_ms=2000)
    other.limit(ordered=True, age_ms=1000)
    plain = Driver(app, "plain.1")
    for owner in (other, child):
        assert not plain.upkeep(declare=plain.declaration()).limit_changes
        owner.leave()
    [change] = plain.upkeep(declare=plain.declaration()).limit_changes
    assert change == ("jobs", '{"ordered":true}', "{}")
    assert payloads(plain.claim(9)) == ["a1", "a2", "a3"]


def test_limits_return_when_a_passing_worker_with_others_leaves(child, other, add):
    add("a1", "a2", "a3")
    child.limit(ordered=True, age_ms=1000)
    other.limit(max_running_per_key=3)
    other.leave()
    child.upkeep(declare=child.declaration(age_ms=1000))
    assert payloads(child.claim(9)) == ["a1"]


def test_limits_outlast_the_restart_of_their_only_owner_beside_an_older_worker(child, other, add):
    add("a1", "a2")
    child.limit(ordered=True)
    child.leave()
    other.upkeep(declare=other.declaration(age_ms=60_000))
    assert payloads(other.claim(9)) == ["a1"]
