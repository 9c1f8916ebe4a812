"""These need no server and no network: `pytest examples/feeds`."""

import aggregator
import pytest
from aggregator import app, start_round

from conqueue.testing import drain, in_memory


@pytest.fixture(autouse=True)
def store():
    with in_memory(app):
        yield


def test_the_digest_has_each_link_once_with_the_newest_first():
    digest = start_round(["sample:garden.xml", "sample:kitchen.xml"])
    drain(app)
    titles = [entry.title for entry in digest.result().entries]
    assert titles == ["Bread from a cold start", "Tomatoes from seed to sauce", "Pruning in winter"]


def test_a_dead_feed_is_named_and_stays_failed():
    digest = start_round(["sample:garden.xml", "sample:moved.html"])
    drain(app, allow_failure=True)
    assert len(digest.result().entries) == 2
    assert digest.result().problems == [
        "sample:moved.html: GiveUp: This is not an RSS or Atom feed."
    ]
    assert app.client().queue("feeds").stats().failed == 1


def test_a_flaky_feed_is_retried_and_two_rounds_share_the_fetch(monkeypatch):
    calls, download = [], aggregator.download

    async def flaky(url):
        calls.append(url)
        if len(calls) < 3:
            raise ConnectionError("503 Service Unavailable")
        return await download(url)

    monkeypatch.setattr(aggregator, "download", flaky)
    first, second = start_round(["sample:garden.xml"]), start_round(["sample:garden.xml"])
    drain(app)
    assert first.result() == second.result()
    assert (len(first.result().entries), len(calls)) == (2, 3)
