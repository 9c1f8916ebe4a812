"""Threads, processes and applications share one store."""

import multiprocessing
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from conqueue import Conqueue, TaskNotFound
from conqueue.testing.contract.driver import Driver, payloads, store_of
from conqueue.testing.contract.waiting import wait_until


def add_each(client, numbers):
    for number in numbers:
        client.add_task("jobs", number)


def test_threads_lose_no_add_and_claim_no_task_twice(app, client):
    children, claimed = [Driver(app, f"worker{number}.1") for number in range(4)], []

    def claim(child):
        child.session.look_again()
        if batch := child.ask(3):
            claimed.extend(payloads(batch))
        return len(claimed) >= 100

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda first: add_each(client, range(first, 100, 4)), range(4)))
        list(pool.map(lambda child: wait_until(lambda: claim(child)), children))
    assert sorted(claimed) == list(range(100))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_process_and_its_parent_both_go_on(app, client, child):
    if store_of(app).in_process:
        pytest.skip("Only this process can reach the store.")
    client.add_task("jobs", 0)
    fork = multiprocessing.get_context("fork").Process
    (process := fork(target=add_each, args=(client, range(1, 30)))).start()
    try:
        add_each(client, range(30, 60))
        process.join(30)
        assert process.exitcode == 0
    finally:
        process.kill()
    assert sorted(payloads(child.claim(99))) == list(range(60))


def test_it_can_be_used_again_after_it_is_closed(app, client):
    task = client.add_task("jobs")
    store_of(app).close()
    assert task.status() == "queued"


def test_another_prefix_sees_nothing(app, client, harness):
    task = client.add_task("jobs")
    stranger = Conqueue(**{**harness.settings, "PREFIX": f"{app.settings.prefix}2"})
    with closing(store_of(stranger)):
        assert stranger.client().stats() == []
        with pytest.raises(TaskNotFound):
            stranger.client().get_task(task.id)
