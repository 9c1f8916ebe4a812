"""Faults that the chaos run has found, each in its smallest form."""

import sqlite3
from contextlib import closing
from unittest import mock

import pytest

from conqueue import Conqueue, StoreError
from conqueue.store.sqlite.database import Database
from conqueue.store.transactional import session
from tests.store.driver import store_of


def test_a_child_that_waits_for_the_lock_leaves_the_cpu_to_its_holder(tmp_path):
    """With 150 tries each, a pool of 32 starved the holder until leases ran out."""
    store = store_of(Conqueue(STORE=f"sqlite:///{tmp_path}/tasks.db"))
    store.queue_names()
    with (
        closing(sqlite3.connect(tmp_path / "tasks.db")) as holder,
        mock.patch.object(Database, "_try", autospec=True, side_effect=Database._try) as tries,
    ):
        holder.execute("BEGIN IMMEDIATE")
        with pytest.raises(StoreError, match="locked"):
            store.run(lambda work: None, patience=session._PATIENCE_SECONDS)
    assert 2 <= tries.call_count <= 20
