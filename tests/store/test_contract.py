"""Each store that we ship passes the suite in conqueue/testing/contract."""

import pytest

from conqueue.testing import StoreContract
from tests.redis.harness import RedisHarness
from tests.sqlite.harness import SqliteHarness


class TestRedis(StoreContract):
    @pytest.fixture
    def harness(self, redis_server):
        return RedisHarness(redis_server)


class TestMemory(StoreContract):
    """So that test mode cannot drift from Redis."""

    @pytest.fixture
    def harness(self):
        return RedisHarness(None)


class TestSqlite(StoreContract):
    @pytest.fixture
    def harness(self, tmp_path):
        return SqliteHarness(tmp_path)
