import pytest

from conqueue import Conqueue
from tests.store.driver import Driver
from tests.support.settings import configuration


@pytest.fixture
def app(redis_server):
    return Conqueue(configuration(REDIS_URL=redis_server.url, CRASH_RETRIES=1))


@pytest.fixture
def client(app):
    return app.client()


@pytest.fixture
def child(app):
    return Driver(app, "worker.1")


@pytest.fixture
def other(app):
    return Driver(app, "other.1")
