"""On a Cluster, `conqueue info` points out raw pushes that no worker will read."""

import pytest
from redis.cluster import RedisCluster

from conqueue import Client, StoreError
from tests.acceptance.actions import echo

on_a_cluster = pytest.mark.parametrize("store_url", ["cluster"], indirect=True)


@pytest.fixture
def push(cluster):
    with RedisCluster("127.0.0.1", cluster.nodes[0].port) as connection:
        yield lambda key, count=1: connection.rpush(key, *['{"data": 1}'] * count)


@on_a_cluster
def test_info_gives_the_key_its_length_and_the_right_key(cli, client, project, push):
    client.add_task("feeds", key="a key")
    push("conqueue:feeds", 3)
    push("conqueue{feeds}:feeds:new")
    for others in ("conqueue{1.8}:feeds", "conqueue:staging{0.178}:feeds", "conqueues:feeds"):
        push(others)

    report, rows = cli("info", "--json").json, map(str.split, cli("info").stdout.splitlines())

    assert report["unread_lists"] == [
        {"key": "conqueue:feeds", "length": 3, "push_to": "conqueue{0.178}:feeds"},
        {"key": "conqueue{feeds}:feeds:new", "length": 1, "push_to": "conqueue{0.178}:feeds:new"},
    ]
    assert ["conqueue:feeds", "3", "conqueue{0.178}:feeds"] in rows
    push(report["unread_lists"][1]["push_to"])
    assert len(client.queue("feeds:new")) == 1
    project.drain({"feeds:new": echo})
    assert len(client.queue("feeds:new")) == 0


@on_a_cluster
def test_nodes_that_hold_no_shard_are_searched_too(project, cluster, push):
    names = sorted(f"conqueue:queue-{number}" for number in range(30))
    for name in [*names, "conqueue{1.8}:feeds"]:
        push(name)
    found = project.client(SHARDS=1).unread_lists()
    assert [one.key for one in found] == [*names, "conqueue{1.8}:feeds"]


@on_a_cluster
def test_a_key_is_shown_as_text(cli, push):
    push(b"conqueue{\x1b[2J[red]\xff}:feeds")
    assert r"conqueue{\x1b[2J[red]\xff}:feeds" in cli("info").stdout
    assert "\x1b" not in cli("info", "--json").stdout


def test_a_not_on_a_cluster_has_none(cli, redis_connection):
    redis_connection.rpush("conqueue:feeds", '{"data": 1}')
    assert cli("info", "--json").json["unread_lists"] == []
    assert "hash tag" not in cli("info").stdout


def test_a_search_that_fails_is_reported_beside_the_queues(cli, client, monkeypatch):
    def fail(self):
        raise StoreError("A node is down.")

    monkeypatch.setattr(Client, "unread_lists", fail)
    client.add_task("feeds")
    done = cli("info")
    assert "feeds" in done.stdout and "A node is down." in done.stderr
