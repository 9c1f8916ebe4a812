"""Faults that the chaos run has found, each in its smallest form."""

import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from unittest import mock

import pytest

from conqueue import Conqueue, StoreError
from conqueue.store.sqlite.database import Database
from conqueue.store.transactional import session
from conqueue.testing.contract.driver import store_of


def test_a_child_that_waits_for_the_lock_leaves_the_cpu_to_its_holder(tmp_path):
    """With 150 tries each, a pool of 32 starved the holder until leases ran out."""
    assert 1 <= count_tries(tmp_path, threads=1, patience=session._PATIENCE_SECONDS) <= 20


def test_a_child_of_a_small_pool_tries_more_often(tmp_path):
    """Or it would seldom get its turn, while a large pool drained a backlog."""
    assert count_tries(tmp_path, threads=1, patience=0.9, pool=1) > 30


def test_a_child_that_has_waited_for_long_tries_more_often(tmp_path):
    """Some of a large pool kept their outcomes for 8 s, while the rest drained a backlog."""
    assert count_tries(tmp_path, threads=1, patience=0.9, calls=2) > 30


def test_many_threads_that_wait_for_the_lock_take_little_more_cpu_than_one(tmp_path):
    """Such as the durable tasks of a concurrent child. They used to try 600 times each."""
    assert 50 <= count_tries(tmp_path, threads=50, patience=1) <= 1500


def count_tries(folder, threads, patience, pool=32, calls=1):
    store = store_of(Conqueue(STORE=f"sqlite:///{folder}/tasks.db", POOLSIZE_PER_WORKER=pool))
    store.queue_names()

    def write(_):
        with pytest.raises(StoreError, match="locked"):
            store.run_rule(lambda work: None, patience=patience)

    with (
        closing(sqlite3.connect(folder / "tasks.db")) as holder,
        mock.patch.object(Database, "_try", autospec=True, side_effect=Database._try) as tries,
        ThreadPoolExecutor(threads) as executor,
    ):
        holder.execute("BEGIN IMMEDIATE")
        list(executor.map(write, range(threads * calls)))
    return tries.call_count
