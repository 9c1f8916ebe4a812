import pytest
from fastapi.testclient import TestClient

from conqueue import Conqueue
from tests.support.settings import configuration

TOKEN = "a-token"


@pytest.fixture
def app(redis_server):
    settings = {
        "WEB_TOKEN": TOKEN,
        "HTTP_ALLOWED_HOSTS": ["app.example"],
        "MAX_PAYLOAD_BYTES": 100_000,
    }
    return Conqueue(configuration(REDIS_URL=redis_server.url, **settings))


@pytest.fixture
def client(app):
    return app.client()


@pytest.fixture
def stranger(app):
    return TestClient(app.web(), follow_redirects=False)


@pytest.fixture
def api(app):
    return TestClient(app.web(), headers={"Authorization": f"Bearer {TOKEN}"})
