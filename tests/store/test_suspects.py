"""When a process dies under many tasks, the one at fault is found by halves."""

import pytest

from tests.store.driver import DEATH, payloads

MANY = {"serial": False}


def crash(child, count, **inputs):
    batch = child.claim(count, **MANY | inputs)
    child.release(DEATH)
    child.upkeep()
    return payloads(batch)


def test_after_one_death_all_run_together_again_uncharged(client, child):
    tasks = client.add_tasks("jobs", range(8))
    assert crash(child, 8) == payloads(child.claim(8, **MANY)) == list(range(8))
    assert [task.info().errors for task in tasks] == [[]] * 8


def test_each_further_death_halves_their_company_and_only_one_alone_is_charged(client, child):
    tasks = client.add_tasks("jobs", range(8))
    groups = [crash(child, 8) for _ in range(5)]
    assert [len(group) for group in groups] == [8, 8, 4, 2, 1]
    assert [n for n, task in enumerate(tasks) if task.info().errors] == groups[-1]


def test_suspects_hold_up_no_other_task(client, child):
    suspect, _ = client.add_tasks("jobs", range(2))
    crash(child, 2), crash(child, 2)
    client.add_task("jobs", "fresh")
    assert "its process died" in suspect.info().waiting_for
    assert client.queue("jobs").stats().queued == len(list(client.queue("jobs").tasks())) == 3
    assert payloads(child.claim(9, takes="fresh", **MANY)) == ["fresh"]
    assert child.upkeep().suspects == {"jobs": 2}


def test_a_suspect_joins_only_a_child_that_has_room_for_it(client, child):
    client.add_tasks("jobs", range(8))
    crash(child, 8), crash(child, 8)
    assert child.claim(9, takes="suspects", beside=4, company=9, **MANY) is None
    assert len(child.claim(9, takes="suspects", beside=1, company=3, **MANY).entries) == 2


def test_suspects_are_cleared_once_the_one_at_fault_is_found_but_only_once(client, child):
    client.add_tasks("jobs", range(8))
    for _ in range(4):
        crash(child, 8)
    child.claim(8, **MANY)
    child.release(DEATH)
    assert child.upkeep().solved and not child.upkeep().solved
    child.link.run(0, "clear_suspects")
    for _ in range(2):
        assert len(crash(child, 8, takes="fresh")) == 7
    child.link.run(0, "clear_suspects")
    assert child.claim(8, takes="fresh", **MANY) is None


@pytest.mark.parametrize("serial", [True, False])
def test_two_deaths_of_whole_workers_narrow_nothing(client, child, other, serial):
    client.add_tasks("jobs", range(8))
    sizes = []
    for _ in range(4):
        sizes.append(len(child.claim(8, serial=serial).entries))
        other.reap(child)
        child.upkeep()
    assert sizes == [8, 8, 8, 2 if serial else 4]


def test_a_suspect_of_whole_workers_needs_a_place_in_a_crowd(client, child, other):
    client.add_tasks("jobs", range(2))
    for _ in range(3):
        child.claim(2)
        other.reap(child)
        child.upkeep()
    client.add_task("jobs", "fresh")
    answer = child.exchange(count=9, crowd=None)
    assert (answer.word, answer.crowd) == ("crowded", 1)
    assert payloads(child.claim(9, crowd=None, crowded_out=True)) == ["fresh"]


def test_a_workers_first_death_is_free_and_the_error_says_that_the_worker_died(
    client, child, other
):
    task = client.add_task("jobs", "long")
    for status in ("queued", "queued", "failed"):  # CRASH_RETRIES is 1
        child.claim()
        other.reap(child)
        child.upkeep()
        assert task.status() == status
    assert task.info().errors[-1].message == "The worker worker died or lost its lease."


def test_a_suspect_keeps_its_place_in_an_ordered_key(client, child):
    child.limit(ordered=True)
    for name in ("a1", "b1", "a2"):
        client.add_task("jobs", name, key=name[0])
    crash(child, 9), crash(child, 9)
    assert child.claim(9, takes="fresh", **MANY) is None
    for _ in range(2):
        child.succeed(child.claim(9))
    assert payloads(child.claim(9)) == ["a2"]


@pytest.mark.parametrize("ending", ["cancel", "purge"])
def test_a_suspect_that_is_taken_away_leaves_nothing(client, child, ending):
    tasks = client.add_tasks("jobs", range(2), key="k")
    crash(child, 2), crash(child, 2)
    if ending == "cancel":
        assert [task.cancel() for task in tasks] == [True, True]
    else:
        assert client.queue("jobs").purge() == 2
    child.leave()
    assert child.leftovers() == []


def test_a_suspect_whose_key_is_put_off_waits_for_that_time(client, child):
    _, suspect = client.add_tasks("jobs", ["puts off", "crashes"], key="k")
    batch = child.claim(2)
    child.settle(batch, "later_key", 60_000, only=slice(1))
    child.settle(batch, "crash", only=slice(1, 2))
    assert (child.claim(), suspect.status()) == (None, "scheduled")
    assert not child.upkeep().suspects and not child.upkeep().work_left
    child.upkeep(skip_ms=120_000)
    child.redis("DEL", "conqueue#held:jobs")
    for _ in range(2):
        child.succeed(child.claim())
    child.leave()
    assert (suspect.status(), child.leftovers()) == ("succeeded", [])
