"""Fixtures. Every test gets a Redis of its own, and leaves no process behind."""

import pytest

from tests.support.project import Project
from tests.support.proxy import Proxy
from tests.support.redis_server import RedisServer


@pytest.fixture
def redis_server(tmp_path_factory):
    with RedisServer(tmp_path_factory.mktemp("redis")) as server:
        yield server


@pytest.fixture
def redis_url(redis_server):
    """Where `project` keeps its tasks. Tests that need one plain server name `redis_server`."""
    return redis_server.url


@pytest.fixture
def redis_connection(redis_server):
    """What a program in another language would hold."""
    return redis_server.connection


@pytest.fixture
def proxy(redis_server):
    with Proxy(redis_server.port) as proxy:
        yield proxy


@pytest.fixture
def project(tmp_path, redis_url):
    with Project(tmp_path, REDIS_URL=redis_url) as project:
        yield project


@pytest.fixture
def client(project):
    return project.client()


@pytest.fixture
def ledger(project):
    return project.ledger
