"""The store against its model. MODEL_EXAMPLES=5000 makes a longer run."""

import os

import pytest

from tests.model import durable_machine
from tests.model.machine import EXAMPLES, run


@pytest.mark.timeout(400 + EXAMPLES)
def test_the_store_does_what_the_model_does(harness):
    run(harness, shrink="MODEL_EXAMPLES" in os.environ)
    assert harness.untried_mishaps() == []


@pytest.mark.timeout(400 + EXAMPLES)
def test_a_saved_step_never_runs_again_and_a_waiting_task_is_never_forgotten(harness):
    seen = durable_machine.run(harness)
    assert durable_machine.CASES - seen == set()
    assert harness.untried_mishaps(durable=True) == []
