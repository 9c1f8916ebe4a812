"""The supervisor's small parts, with no Redis."""

import logging
import multiprocessing
import os

import pytest

from conqueue import StoreError
from conqueue.store.contract import Refusal
from conqueue.worker.child.crowd import Crowd
from conqueue.worker.journal import new_shared_file
from conqueue.worker.supervisor.troubles import Troubles


def test_a_trouble_is_logged_once_and_so_is_its_end(caplog):
    caplog.set_level(logging.INFO)
    troubles = Troubles(logging.getLogger("troubles"), "host:1")
    for source in range(32):
        troubles.note(source, StoreError(f"Unreachable, in way {source}."))
    assert (str(troubles.lasting(0)), troubles.lasting(60)) == ("Unreachable, in way 0.", None)
    for source in range(32):
        troubles.note(source, Refusal("No LPOP."))
    for source in range(32):
        troubles.note(source, None)
    assert [record.levelname for record in caplog.records] == ["WARNING", "ERROR", "INFO"]


@pytest.mark.filterwarnings("ignore:.*use of fork")
def test_a_crowd_has_as_many_places_as_its_size_and_a_smaller_one_shuts_them_out():
    descriptor, fork = new_shared_file(), multiprocessing.get_context("fork")

    def another_child_can_join(size):
        child = fork.Process(target=lambda: os._exit(Crowd(descriptor).join(size)))
        child.start(), child.join()
        return child.exitcode == 1

    ours = Crowd(descriptor)
    assert ours.join(2) and another_child_can_join(2) and not another_child_can_join(1)
    assert ours.join(1) and not another_child_can_join(8)
    ours.leave()
    assert another_child_can_join(1)
    os.close(descriptor)
