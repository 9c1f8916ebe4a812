"""When a process dies under many tasks, the one at fault is found by halves."""

import pytest

from conqueue.testing.contract.driver import DEATH, Driver, payloads


@pytest.fixture
@staticmethod
def child(app):
    return Driver(app, "worker.1", serial=False)


@pytest.fixture
@staticmethod
def picky(app):
    """It leaves suspects to its examiners."""
    return Driver(app, "picky.1", serial=False, has_examiners=True)


def crash(child, count):
    batch = child.claim(count)
    child.replace_child(DEATH)
    return payloads(batch)


def test_after_one_death_all_run_together_again_uncharged(client, child):
    tasks = client.add_tasks("jobs", range(8))
    assert crash(child, 8) == payloads(child.claim(8)) == list(range(8))
    assert [task.info().errors for task in tasks] == [[]] * 8


def test_each_further_death_halves_their_company_and_only_one_alone_is_charged(client, child):
    tasks = client.add_tasks("jobs", range(8))
    groups = [crash(child, 8) for _ in range(5)]
    assert [len(group) for group in groups] == [8, 8, 4, 2, 1]
    assert [n for n, task in enumerate(tasks) if task.info().errors] == groups[-1]


def test_suspects_hold_up_no_other_task(client, child, picky):
    suspect, _ = client.add_tasks("jobs", range(2))
    crash(child, 2), crash(child, 2)
    client.add_task("jobs", "fresh")
    assert "its process died" in suspect.info().waiting_for
    assert client.queue("jobs").stats().queued == len(list(client.queue("jobs").tasks())) == 3
    assert payloads(picky.claim(9)) == ["fresh"]
    child.catch_up()
    assert child.upkeep.suspects() == {"jobs": 2}


def test_a_suspect_joins_only_a_child_that_has_room_for_it(client, child):
    client.add_tasks("jobs", range(8))
    crash(child, 8), crash(child, 8)
    examiner = child.sibling(serial=False, suspects_of=["jobs"])
    examiner.runner.suspects = [9] * 4
    assert examiner.claim(9) is None
    examiner.runner.suspects = [3]
    assert len(examiner.claim(9).tickets) == 2


def test_suspects_are_cleared_once_the_one_at_fault_is_found_but_only_once(client, child, picky):
    client.add_tasks("jobs", range(8))
    for _ in range(4):
        crash(child, 8)
    assert picky.claim(8) is None
    crash(child, 8)
    child.succeed(child.claim())  # the one that was found
    for _ in range(2):
        assert len(crash(picky, 8)) == 7
    child.settle(child.claim(), "crash")
    child.catch_up()
    assert picky.claim(8) is None


@pytest.mark.parametrize("serial", [True, False])
def test_two_deaths_of_whole_workers_narrow_nothing(client, child, other, harness, serial):
    client.add_tasks("jobs", range(8))
    child.replace_child(serial=serial)
    sizes = []
    for _ in range(4):
        sizes.append(len(child.claim(8).tickets))
        other.reap(child, harness)
        child.catch_up()
    assert sizes == [8, 8, 8, 2 if serial else 4]


def test_a_suspect_of_whole_workers_needs_a_place_in_a_crowd(client, child, other, harness):
    child.replace_child(serial=True)
    client.add_tasks("jobs", range(2))
    for _ in range(3):
        child.claim(2)
        other.reap(child, harness)
        child.catch_up()
    client.add_task("jobs", "fresh")
    child.crowd.has_room = False
    assert (payloads(child.claim(9)), set(child.crowd.asked_for)) == (["fresh"], {1})
    batch = other.claim(9)
    assert (len(batch.tickets), other.crowd.size) == (1, 1)
    other.succeed(batch)
    assert other.crowd.size is None


def test_a_workers_first_death_is_free_and_the_error_says_that_the_worker_died(
    client, child, other, harness
):
    child.replace_child(serial=True)
    task = client.add_task("jobs", "long")
    for status in ("queued", "queued", "failed"):  # CRASH_RETRIES is 1
        child.claim()
        other.reap(child, harness)
        child.catch_up()
        assert task.status() == status
    assert task.info().errors[-1].message == "The worker worker died or lost its lease."


def test_a_suspect_keeps_its_place_in_an_ordered_key(client, child, picky):
    child.limit(ordered=True)
    for name in ("a1", "b1", "a2"):
        client.add_task("jobs", name, key=name[0])
    crash(child, 9), crash(child, 9)
    assert picky.claim(9) is None
    for _ in range(2):
        child.succeed(child.claim(9))
    assert payloads(child.claim(9)) == ["a2"]


@pytest.mark.parametrize("ending", ["cancel", "purge"])
def test_a_suspect_that_is_taken_away_leaves_nothing(client, child, harness, ending):
    tasks = client.add_tasks("jobs", range(2), key="k")
    crash(child, 2), crash(child, 2)
    if ending == "cancel":
        assert [task.cancel() for task in tasks] == [True, True]
    else:
        assert client.queue("jobs").purge() == 2
    child.leave()
    assert harness.leftovers() == []


def test_a_suspect_whose_key_is_put_off_waits_for_that_time(client, child, harness):
    _, suspect = client.add_tasks("jobs", ["puts off", "crashes"], key="k")
    batch = child.claim(2)
    child.settle(batch, "later_key", 60_000, only=slice(1))
    child.settle(batch, "crash", only=slice(1, 2))
    assert (child.claim(), suspect.status()) == (None, "scheduled")
    assert not child.catch_up().has_work and not child.upkeep.suspects()
    child.catch_up(skip_ms=120_000)
    for _ in range(2):
        child.succeed(child.claim())
    child.leave()
    assert (suspect.status(), harness.leftovers()) == ("succeeded", [])
