from uuid import uuid4

import pytest

from conqueue import Conqueue
from tests.store.driver import Driver
from tests.support.settings import configuration


@pytest.fixture(params=["redis", "memory"])
def app(request):
    """Every test here runs on both stores, so that test mode cannot drift from Redis."""
    in_memory = request.param == "memory"
    url = f"memory://{uuid4()}" if in_memory else request.getfixturevalue("redis_server").url
    return Conqueue(configuration(REDIS_URL=url, CRASH_RETRIES=1))


@pytest.fixture
def client(app):
    return app.client()


@pytest.fixture
def child(app):
    return Driver(app, "worker.1")


@pytest.fixture
def other(app):
    return Driver(app, "other.1")
