"""Each store that we ship passes the suite in conqueue/testing/contract."""

import pytest

from conqueue.testing import StoreContract
from tests.redis.harness import RedisHarness
from tests.sqlite.harness import SqliteHarness
from tests.store.narrow import PATH_VARIABLE, NarrowStore


class TestRedis(StoreContract):
    @pytest.fixture
    def harness(self, redis_server):
        return RedisHarness(redis_server)


class TestMemory(StoreContract):
    """So that test mode cannot drift from Redis."""

    is_slow = True

    def test_room_for_very_many_tasks_strands_none(self, client, child):
        """Of the large tests, this one is quick enough here."""
        self.TestClaims.test_room_for_very_many_tasks_strands_none(client, child)

    @pytest.fixture
    def harness(self):
        return RedisHarness(None)


class TestSqlite(StoreContract):
    @pytest.fixture
    def harness(self, tmp_path):
        return SqliteHarness(tmp_path)


class TestWithNoParts(StoreContract):
    """As a user would run it, with the harness that comes for free."""

    @pytest.fixture
    def store_settings(self, tmp_path, monkeypatch):
        monkeypatch.setenv(PATH_VARIABLE, str(tmp_path / "tasks.db"))
        return {"STORE": NarrowStore}
