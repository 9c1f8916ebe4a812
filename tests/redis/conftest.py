"""The fixtures of StoreContract. A test that needs a real Redis has the mark `real_redis`."""

import pytest

from conqueue import Conqueue
from conqueue.testing.contract.driver import Driver
from tests.redis.harness import RedisHarness
from tests.support.settings import configuration


@pytest.fixture(params=["redis", "memory"])
def harness(request):
    """Every test runs on each, so that test mode cannot drift from Redis."""
    in_memory = request.param == "memory"
    return RedisHarness(None if in_memory else request.getfixturevalue("redis_server"))


@pytest.fixture
def app(harness):
    return Conqueue(configuration(**harness.settings, CRASH_RETRIES=1))


@pytest.fixture
def client(app):
    return app.client()


@pytest.fixture
def child(app):
    return Driver(app, "worker.1")


@pytest.fixture
def other(app):
    return Driver(app, "other.1")
