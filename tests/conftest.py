"""Fixtures. Every test gets an empty Redis, and leaves no process behind."""

import signal
from types import SimpleNamespace

import pytest

from tests.support.postgres import PostgresServer
from tests.support.project import Project
from tests.support.proxy import Proxy
from tests.support.redis_server import RedisServer
from tests.support.topologies import Cluster


def pytest_configure():
    """A script's background job ignores INT and QUIT, and nohup ignores HUP.

    Every process that a test starts would inherit that, whereas a handler is not inherited.
    """
    if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.default_int_handler)
    for number in (signal.SIGHUP, signal.SIGQUIT, signal.SIGTERM):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)


@pytest.fixture
def redis_server(tmp_path_factory):
    with RedisServer(tmp_path_factory.mktemp("redis")) as server:
        yield server


@pytest.fixture(scope="session")
def lasting_cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        yield cluster.start()


@pytest.fixture
def cluster(lasting_cluster):
    """For tests that do it no harm. It takes seconds to form, so they share it."""
    for node in lasting_cluster.nodes:
        node.call("FLUSHALL")
    return lasting_cluster


@pytest.fixture
def sqlite_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("sqlite") / "tasks.db"
    return SimpleNamespace(path=path, url=f"sqlite:///{path}")


@pytest.fixture
def store_url(request):
    """Where `project` keeps its tasks: see tests/acceptance/conftest.py."""
    return request.getfixturevalue(getattr(request, "param", "redis_server")).url


@pytest.fixture
def redis_connection(redis_server):
    """What a program in another language would hold."""
    return redis_server.connection


@pytest.fixture(scope="session")
def postgres():
    with PostgresServer() as server:
        yield server


@pytest.fixture
def database_url(postgres):
    return postgres.new_database()


@pytest.fixture
def proxy(redis_server):
    with Proxy(redis_server.port) as proxy:
        yield proxy


@pytest.fixture
def project(tmp_path, store_url):
    with Project(tmp_path, REDIS_URL=store_url) as project:
        yield project


@pytest.fixture
def client(project):
    return project.client()


@pytest.fixture
def ledger(project):
    return project.ledger
