"""On a Cluster, the overview points out raw pushes that no worker will read."""

import pytest
from redis.cluster import RedisCluster

from conqueue import Client, StoreError
from tests.support.waiting import wait_until


@pytest.mark.not_on_sqlite("It moves its app to a Cluster.")
def test_the_overview_shows_them_as_text_and_scans_rarely(app, api, cluster):
    def scans():
        counts = (node.connection.info("commandstats") for node in cluster.nodes)
        return sum(count.get("cmdstat_scan", {}).get("calls", 0) for count in counts)

    app.reconfigure(REDIS_URL=cluster.url)
    with RedisCluster("127.0.0.1", cluster.nodes[0].port) as connection:
        connection.rpush("conqueue{<b>}:feeds", *["{}"] * 1234)

    wait_until(lambda: "Lists that no worker reads" in api.get("/").text)
    before, page = scans(), api.get("/").text

    assert "conqueue{&lt;b&gt;}:feeds" in page and "1,234" in page
    assert "conqueue{0.178}:feeds" in page
    assert scans() == before


def test_a_search_that_fails_is_reported(api, monkeypatch):
    def fail(self):
        raise StoreError("A node is down.")

    monkeypatch.setattr(Client, "unread_lists", fail)
    wait_until(lambda: "A node is down." in api.get("/").text)
