"""What durable calls mean, under `drain`. tests/acceptance has the kills, outages and deploys."""

import pytest

from conqueue import Conqueue
from conqueue.store.sqlite.store import SqliteStore
from conqueue.testing import in_memory


@pytest.fixture(params=["memory", "sqlite"])
def app(request, monkeypatch):
    settings = {"RETRY_BEHAVIOUR": (True, 1), "QUEUES": {"ordered": {"ordered": True}}}
    if request.param == "sqlite":
        monkeypatch.setattr(SqliteStore, "in_process", True)  # or `drain` would refuse it
        yield Conqueue(STORE=request.getfixturevalue("sqlite_file").url, **settings)
        return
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
