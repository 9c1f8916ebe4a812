import re

import pytest
import redis

from conqueue import ConfigError, Conqueue, QueueNameError
from conqueue.lib.names import check_queue_name
from conqueue.lib.policy import Policy
from tests.support.settings import configuration


def address(**settings):
    return Conqueue(configuration(**settings))._backend.store.topology.address


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"LEASE_SECONDS": 0}, "LEASE_SECONDS is 0; set it to a positive number"),
        ({"POOLSIZE_PER_WORKER": 1.5}, "POOLSIZE_PER_WORKER is 1.5; set it to a whole number"),
        ({"POOLSIZE_PER_WORKER": True}, "POOLSIZE_PER_WORKER is True"),
        ({"RESULT_TTL": float("nan")}, "RESULT_TTL is nan"),
        ({"FAILED_TTL": -1}, "FAILED_TTL is -1"),
        ({"RETRY_BEHAVIOUR": True}, "such as (True, 100)"),
        ({"RETRY_BACKOFF": (5, 1)}, "the first wait and then the longest"),
        ({"PREFIX": "a:b"}, "PREFIX is 'a:b'"),
        ({"START_METHOD": "spawn"}, "'fork' or 'fresh'"),
        ({"RETRY_BEHAVIOR": (True, 1)}, "did you mean RETRY_BEHAVIOUR"),
        ({"result_ttl": 1}, "did you mean RESULT_TTL"),
        ({"REDIS_SERVER_INFO": {"hots": "a"}}, "hots"),
        ({"REDIS_SERVER_INFO": {"port": "abc"}}, "REDIS_SERVER_INFO['port'] is 'abc'"),
        ({"REDIS_URL": "localhost:1"}, "no scheme; start it with redis://"),
        ({"REDIS_URL": "redis://host/first"}, "REDIS_URL cannot be read"),
    ],
)
def test_a_wrong_setting_is_named_with_its_fix(settings, complaint):
    with pytest.raises(ConfigError, match=re.escape(complaint)):
        Conqueue(configuration(**settings))


@pytest.mark.parametrize(
    "settings",
    [
        {"REDIS_URL": "redis://user:hunter2/x@host:1"},
        {"REDIS_URL": "http://user:hunter2@host:1"},
        {"REDIS_URI": "redis://user:hunter2@host:1"},
        {"REDIS_SERVER_INFO": "redis://user:hunter2@host:1"},
    ],
)
def test_an_error_never_quotes_the_password(settings):
    with pytest.raises(ConfigError) as raised:
        Conqueue(configuration(**settings))
    assert "hunter2" not in str(raised.value)


def test_values_may_come_as_strings_and_other_attributes_are_the_users_own():
    config = configuration(
        LEASE_SECONDS=" 2.5", POOLSIZE_PER_WORKER="3", USE_MULTI_PROCESSING="False", PORT=1, DEBUG=1
    )
    settings = Conqueue(config).settings
    assert (settings.lease_seconds, settings.pool_size) == (2.5, 3)
    assert settings.use_multi_processing is False


@pytest.mark.parametrize("name", ["FAILED_URL", "FAILED_TTLS", "MAILED_TTL", "failed_ttl"])
def test_a_newer_setting_leaves_similar_names_to_the_user(name):
    assert Conqueue(configuration(**{name: 1})).settings.failed_ttl is None


def test_the_environment_names_redis_only_if_the_class_does_not(monkeypatch):
    monkeypatch.setenv("CONQUEUE_REDIS_URL", "redis://environment:1")
    info = {"host": "info", "port": "2"}
    assert address() == "environment:1"
    assert address(REDIS_SERVER_INFO=info) == "info:2"
    assert address(REDIS_SERVER_INFO=info, REDIS_URL="REDIS://url:3\n") == "url:3"
    assert address(REDIS_URL="unix:///run/redis.sock") == "/run/redis.sock"


@pytest.mark.parametrize("name", ["feeds", "a_b-c.d:e/f", "очередь", "队列", "कतार", "failed"])
def test_queue_names_may_use_any_script(name):
    assert check_queue_name(name) == name


@pytest.mark.parametrize("name", ["", "a b", "a#b", "{a}", "a\n", "a:failed", "x" * 201, None, []])
def test_other_queue_names_are_refused(name):
    with pytest.raises(QueueNameError):
        check_queue_name(name)


def test_backoff_doubles_between_its_bounds_and_ends_with_the_retries():
    policy = Policy(retries=100, backoff=(1, 300), timeout=None, result_ttl=0)
    waits = [policy.delay_after(OSError(), failures) for failures in range(100)]
    assert 1000 <= waits[0] <= 1250
    assert 6000 <= waits[3] <= 10_000
    assert max(waits) <= 300_000
    assert len(set(waits[-20:])) > 1
    assert sum(waits) <= 8 * 3600 * 1000
    assert policy.delay_after(OSError(), 100) is None


@pytest.mark.parametrize("setting", ["STORE", "REDIS_URL"])
def test_an_unreachable_redis_names_the_setting_that_gave_it(setting, tmp_path):
    topology = Conqueue(**{setting: f"unix://{tmp_path}/none"})._backend.store.topology
    assert f"point {setting} at" in str(topology.explain(redis.ConnectionError(), False))
