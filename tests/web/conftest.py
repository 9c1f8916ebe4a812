import pytest
from fastapi.testclient import TestClient

from conqueue import Conqueue
from tests.support.settings import configuration
from tests.web.browsing import browser, open_dashboard  # noqa: F401

TOKEN = "a-token"
WORKER = ("-m", "conqueue", "worker", "--app", "tests.web.shop")
ON_EVERY_STORE = pytest.mark.parametrize(
    "store_url", ["redis_server", "cluster", "sqlite_file"], indirect=True
)


def pytest_generate_tests(metafunc):
    """A test runs on SQLite too, unless it handles a Redis itself."""
    names = metafunc.fixturenames
    is_marked = metafunc.definition.get_closest_marker("not_on_sqlite")
    choices = [mark.args[0] for mark in metafunc.definition.iter_markers("parametrize")]
    is_chosen = "redis_server" in names or any("store_url" in one for one in choices)
    if "store_url" in names and not (is_chosen or is_marked):
        stores = {"redis": "redis_server", "sqlite": "sqlite_file"}
        metafunc.parametrize("store_url", stores.values(), ids=stores, indirect=True)


@pytest.fixture
def app(store_url):
    settings = {
        "WEB_TOKEN": TOKEN,
        "HTTP_ALLOWED_HOSTS": ["app.example"],
        "MAX_PAYLOAD_BYTES": 100_000,
    }
    return Conqueue(configuration(REDIS_URL=store_url, **settings))


@pytest.fixture
def client(app):
    return app.client()


@pytest.fixture
def stranger(app):
    return TestClient(app.web(), follow_redirects=False)


@pytest.fixture
def api(app):
    return TestClient(app.web(), headers={"Authorization": f"Bearer {TOKEN}"})
