"""Each test has a source and a target, and runs for several kinds of store."""

from contextlib import contextmanager
from itertools import count

import pytest

from conqueue import Conqueue
from conqueue.store import copying
from conqueue.testing.contract.driver import Driver, ids, store_of
from tests.support.settings import configuration

_FIXTURES = {"sqlite": "sqlite_file", "redis": "redis_server", "cluster": "cluster"}
# These two take each store's reading and writing. Ids that name shards need the next two as well.
WAYS = ["sqlite-cluster", "cluster-sqlite"]
to_fewer_shards_too = pytest.mark.parametrize(
    "sides", [*WAYS, "cluster-redis", "cluster-cluster"], indirect=True
)


class Side:
    def __init__(self, url, **settings):
        self.url, self.settings = url, {"REDIS_URL": url, **settings}
        self.app = Conqueue(configuration(**self.settings))
        self.client, self.store = self.app.client(), store_of(self.app)
        self._numbers = count()

    @contextmanager
    def worker(self, *queues, kind=Driver, dies=False, **spec):
        """It has no description, so a copy does not take it for a living one."""
        driver = kind(self.app, f"w{next(self._numbers)}.1", queues=queues or ("jobs",), **spec)
        yield driver
        if not dies:
            driver.leave()

    def task(self, task):
        return self.client.handle(task.id)


def settle(worker, skip_ms=0):
    """On a Cluster, each beat carries messages one shard further."""
    for _ in range(20):
        if not worker.catch_up(skip_ms).has_work:
            return


def run_all(worker, result=None):
    """Returns the ids in the order in which they ran."""
    ran = []
    for _ in range(40):
        has_work = worker.catch_up().has_work
        while batch := worker.claim(1000):
            ran += ids(batch)
            worker.succeed(batch, result)
            has_work = True
        if not has_work:
            break
    return ran


@pytest.fixture(params=WAYS)
def sides(request):
    kinds = request.param.split("-")
    source, target = (request.getfixturevalue(_FIXTURES[kind]).url for kind in kinds)
    settings = [{"SHARDS": 4} if kind == "cluster" else {} for kind in kinds]
    if source == target:
        settings[1] = {"PREFIX": "other", "SHARDS": 3}
    yield (sides := (Side(source, **settings[0]), Side(target, **settings[1])))
    for side in sides:
        side.store.close()


@pytest.fixture
def source(sides):
    return sides[0]


@pytest.fixture
def target(sides):
    return sides[1]


@pytest.fixture
def copy(source, target):
    return lambda: copying.copy(source.store, target.store)
