"""What durable calls mean, under `drain`. tests/acceptance has the kills, outages and deploys."""

import pytest

from conqueue import Conqueue
from conqueue.testing import in_memory


@pytest.fixture
def app():
    settings = {"RETRY_BEHAVIOUR": (True, 1), "QUEUES": {"ordered": {"ordered": True}}}
    with in_memory(Conqueue(**settings)) as app:
        yield app


@pytest.fixture
def calls():
    return Calls()


class Calls(list):
    """Functions for steps, which record that they ran."""

    def give(self, value):
        self.append(value)
        return value

    def fail(self, name, times=99, error=None):
        self.append(name)
        if self.count(name) <= times:
            raise error or ConnectionError(f"{name} is down")
        return name
