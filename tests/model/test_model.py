"""The store against its model. MODEL_EXAMPLES=5000 makes a longer run."""

import os

import pytest

from tests.model.machine import EXAMPLES, run


@pytest.mark.timeout(400 + EXAMPLES)
def test_the_store_does_what_the_model_does(harness):
    run(harness, shrink="MODEL_EXAMPLES" in os.environ)
    assert harness.untried_mishaps() == []
