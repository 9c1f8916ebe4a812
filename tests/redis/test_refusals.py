"""Whatever Redis refuses, no script stops between two writes."""

import json
from contextlib import suppress

import pytest
import redis

from conqueue import Conqueue, StoreError
from conqueue.store.redis import access, scripts
from conqueue.testing.contract.driver import Driver, payloads
from tests.redis.mishaps import commands_of, set_aside_publish
from tests.support.redis_server import RedisServer
from tests.support.settings import configuration


def app_of(server, *rules):
    server.call("ACL", "SETUSER", "app", "on", ">pw", *rules)
    return Conqueue(configuration(REDIS_URL=f"redis://app:pw@{server.address}"))


def test_every_script_with_several_writes_first_checks_each_of_its_commands(redis_server):
    redis_server.call("ACL", "SETUSER", "app", "on", ">pw", "~*", "+@all")
    writes = {name.decode().upper() for name in redis_server.call("ACL", "CAT", "write")}
    with redis.Redis("127.0.0.1", redis_server.port, username="app", password="pw") as user:
        for name in set(scripts.names()) - {"save_value"}:  # the next test has that
            commands = set_aside_publish(commands_of(name, redis_server))
            first = json.dumps({"one_for_one": True, "reports": [{"claim": ""}], "wants": [["q"]]})
            assert set(commands) <= access.COMMANDS.keys(), name
            for command in commands if writes & set(commands) else ():
                redis_server.call("ACL", "SETUSER", "app", "+@all", f"-{command}")
                with pytest.raises(redis.exceptions.NoPermissionError, match=f"needs {command} "):
                    user.eval(scripts.script(name).source, 1, "conqueue#meta", first)
    assert redis_server.call("DBSIZE") == 0


def test_the_script_with_one_write_stores_nothing_if_any_of_its_commands_is_refused(redis_server):
    def save(*rules):
        redis_server.call("ACL", "SETUSER", "app", "on", ">pw", "~*", "+@all", *rules)
        source = scripts.script("save_value").source
        with redis.Redis("127.0.0.1", redis_server.port, username="app", password="pw") as user:
            return user.eval(source, 1, "conqueue#meta", "id", "claim", 1, "p1 pay", 0, "7")

    redis_server.call("HSET", "conqueue#claims", "claim", "jobs 1 si \1id")
    for command in commands_of("save_value", redis_server):
        with suppress(redis.ResponseError):
            assert save(f"-{command}") == 0, command
        assert redis_server.call("DBSIZE") == 1, command
    assert (save(), redis_server.call("DBSIZE")) == (1, 2)


@pytest.mark.parametrize("keys", [["~conqueue#*"], ["~conqueue#meta", "~conqueue:*"]])
def test_a_user_who_has_only_some_of_our_keys_stores_nothing(redis_server, keys):
    with pytest.raises(StoreError, match=r"on the keys ~conqueue\*") as raised:
        app_of(redis_server, "+@all", *keys).client().add_task("jobs", 1)
    assert (raised.value.unsure, redis_server.call("KEYS", "*tasks")) == ([], [])


def test_a_command_that_was_renamed_away_is_named(tmp_path):
    with RedisServer(tmp_path, "--rename-command", "SPOP", "") as server:
        with pytest.raises(StoreError, match="lacks SPOP") as raised:
            Conqueue(configuration(REDIS_URL=server.url)).client().add_task("jobs", 1)
        assert (raised.value.unsure, server.call("EXISTS", "conqueue:jobs")) == ([], 0)


def test_a_producer_with_no_channels_leaves_the_wake_up_to_the_worker(redis_server):
    app = app_of(redis_server, "~*", "+@all")
    child = Driver(Conqueue(configuration(REDIS_URL=redis_server.url)), "worker.1")
    assert child.claim() is None
    app.client().add_task("jobs", 1)
    assert redis_server.call("SMEMBERS", "conqueue#sleepers:jobs") == [b"worker.1"]


def test_a_script_that_fails_after_a_write_leaves_its_add_unsure(redis_server):
    client = Conqueue(configuration(REDIS_URL=redis_server.url)).client()
    redis_server.call("SET", "conqueue#sleepers:jobs", "no set")
    with pytest.raises(StoreError, match="WRONGTYPE") as raised:
        client.add_task("jobs", 1)
    assert raised.value.unsure == list(client.queue("jobs").task_ids())


@pytest.mark.parametrize("options", [{}, {"meta": {}}], ids=["plain", "with options"])
def test_an_add_to_a_key_that_is_no_list_is_refused_and_changes_nothing(
    client, child, harness, options
):
    harness.call("SET", "conqueue:jobs", "someone else's")
    with pytest.raises(StoreError, match="conqueue:jobs is not a list") as raised:
        client.add_task("jobs", 1, **options)
    assert (raised.value.unsure, harness.call("GET", "conqueue:jobs")) == ([], b"someone else's")


def test_tasks_wait_while_their_lists_hold_something_else(client, child, harness):
    back, failing = client.add_tasks("jobs", ["back", "failing"])
    batch = child.claim(2)
    for name in ("conqueue:jobs", "conqueue:jobs:failed"):
        harness.call("SET", name, "someone else's")
    child.settle(batch, "hand_back", only=slice(1))
    child.settle(batch, "fail", only=slice(1, 2))
    assert child.claim() is None
    child.catch_up()
    [advice] = filter(None, child.troubles.values())
    assert advice.kind == "advice" and "conqueue:jobs in Redis is not a list" in advice.message
    assert (back.status(), failing.status()) == ("scheduled", "failed")

    assert harness.call("DEL", "conqueue:jobs", "conqueue:jobs:failed") == 2
    child.catch_up(skip_ms=6000)
    assert payloads(child.claim()) == ["back"]
    assert list(client.queue("jobs").tasks("failed")) == [failing]
