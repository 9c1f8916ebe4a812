"""Scans and changes to many tasks, while something else happens to the same tasks."""

import pytest

from conqueue.testing.contract.driver import large
from conqueue.testing.contract.test_searching import a_moment_between, fail_all, scanned_ids


@large
def test_a_scan_reaches_the_end_though_batches_come_back_out_of_order(client, child):
    tasks, batches = client.add_tasks("jobs", range(1700)), []

    def stop_a_fleet(glances):
        if not batches:
            while sum(len(batch.tickets) for batch in batches) < 1100:
                batches.append(child.claim(250))
            for batch in batches:
                child.settle(batch, "hand_back")

    found = scanned_ids(child.store, "queued", stop_a_fleet)
    assert {task.id for task in tasks[1400:]} <= set(found)


def test_a_parent_that_fails_again_at_once_is_retried_once(client, child):
    first = client.add_task("jobs")
    parent = client.add_task("jobs", depends_on=first)
    dependents = [client.add_task("jobs", depends_on=parent) for _ in range(2)]
    fail_all(child)

    assert client.change_tasks("retry", [*dependents, parent]) == 3
    assert len(parent.info().errors) == 2


def test_an_edit_ends_the_wait_of_an_unhandled_task(client, child):
    parent = client.add_task("rest")
    for options in ({}, {"depends_on": parent}):
        task = client.add_task("jobs", unique="u", debounce=0)
        child.settle(child.claim(), "unhandled")
        assert client.queue("jobs").stats().unhandled_id == task.id

        assert client.add_task("jobs", unique="u", debounce=60, **options) == task
        assert client.queue("jobs").stats().unhandled_id is None


@pytest.mark.parametrize("seconds", [0, 60], ids=["queued", "scheduled"])
def test_a_purge_leaves_a_debounced_task_that_was_edited_since(client, child, seconds):
    for unique in ("old", "edited", "old"):
        client.add_task("jobs", "old", unique=unique, debounce=seconds)
    until = a_moment_between(child.store)
    task = client.add_task("jobs", "new", unique="edited", debounce=seconds)

    assert client.queue("jobs").purge(until=until) == 1
    assert task.info().data == "new"
