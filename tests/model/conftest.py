import pytest

from tests.redis.harness import RedisHarness
from tests.sqlite.harness import SqliteHarness


@pytest.fixture(params=["redis", "sqlite"])
def harness(request, tmp_path):
    if request.param == "sqlite":
        return SqliteHarness(tmp_path)
    return RedisHarness(request.getfixturevalue("redis_server"))
