import pytest

from tests.redis.harness import RedisHarness


@pytest.fixture
def harness(redis_server):
    return RedisHarness(redis_server)
