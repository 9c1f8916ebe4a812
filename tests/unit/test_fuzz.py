"""Whatever we parse gives a value or an error of ours, and gives it quickly."""

import os
from contextlib import suppress
from uuid import uuid4

import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from conqueue import Conqueue, ConqueueError, retry_after_seconds
from conqueue.lib.http_tasks import read_allowed_hosts, read_url
from conqueue.lib.outcomes import Outcome, Report
from conqueue.lib.payloads import read_raw
from conqueue.lib.queues import read_rate
from conqueue.lib.timing import read_timing
from conqueue.testing.contract.driver import Driver
from conqueue.worker.journal import Journal, read_log
from tests.support.redis_server import RedisServer
from tests.support.settings import configuration

pytestmark = pytest.mark.timeout(60 + int(os.environ.get("FUZZ_EXAMPLES", 0)) // 20)
seeded = settings(
    max_examples=int(os.environ.get("FUZZ_EXAMPLES", 300)),
    derandomize=True,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)


@st.composite
def mangled(draw, *samples):
    """A valid sample with a few parts cut out, swapped for odd ones, or repeated."""
    text = draw(st.sampled_from(samples))
    odd = st.sampled_from(
        [*'[]{}":/@?#%,.*-=&\\\t\n\0 ', "\udcff", "é", "²", "9" * 30, "1e999", "null"]
    )
    for _ in range(draw(st.integers(0, 3))):
        start = draw(st.integers(0, len(text)))
        end = start + draw(st.integers(0, 6))
        part = draw(odd | st.text(max_size=3) | st.just(text[start:end] * 400))
        text = text[:start] + part + text[end:]
    return text


def as_bytes(strategy):
    return strategy.map(lambda text: text.encode(errors="surrogateescape")) | st.binary(max_size=60)


@seeded
@given(
    as_bytes(
        mangled('{"data": [1, {"a": "\\u00e9"}]}', '{"type": "t", "args": [1], "params": {"a": 2}}')
    )
)
@example(b'{"data": ' + b"[" * 1_000_000)
@example(b'{"data": ' + b"9" * 1_000_000 + b"}")
def test_raw_entries(pushed):
    with suppress(ConqueueError):
        assert read_raw(pushed, 2**23)[0] in b"dc"


@seeded
@given(
    mangled(
        "redis://user:hunter2@host:6379/1?socket_timeout=2",
        "rediss+sentinel://:hunter2@a:1,b:2/main/0?sentinel_password=hunter2",
        "redis+cluster://[::1]:7000,b",
        "unix:///run/redis.sock?db=1",
    )
)
def test_redis_urls(url):
    with suppress(ConqueueError):
        assert Conqueue(configuration(REDIS_URL=url)).settings.store == url.strip()


@seeded
@given(mangled("https://user:pass@app.example:8443/a?b=c#d", "http://[::1]/", "*.example.org:80"))
def test_http_urls_and_hosts(text):
    with suppress(ConqueueError):
        assert read_url("url", text)[1].isascii()
    with suppress(ConqueueError):
        assert all(one.host.isascii() for one in read_allowed_hosts("hosts", [text]))


@seeded
@given(mangled("100/m", "1,000 per 2.5 hours"))
def test_rates(text):
    with suppress(ConqueueError):
        assert min(read_rate("rate", text)) > 0


@seeded
@given(
    mangled("*/5 1-3 L jan,feb mon#2", "0 0 * * 5L", "@daily"), mangled("UTC", "UTC", "Asia/Tokyo")
)
@example("@daily", "a/" * 2000)
def test_cron_expressions(cron, timezone):
    with suppress(ConqueueError):
        assert read_timing(cron, None, timezone).next_ms(0, 10**12) > 10**12


@seeded
@given(mangled("120", "Wed, 21 Oct 2026 07:28:00 GMT"))
def test_retry_after(header):
    assert 0 <= (retry_after_seconds(header) or 0) <= 86_400


@pytest.fixture(scope="module")
def claimed(tmp_path_factory):
    """A worker, and a batch that its child holds."""
    with RedisServer(tmp_path_factory.mktemp("redis")) as server:
        app = Conqueue(REDIS_URL=server.url)
        app.client().add_tasks("jobs", range(2))
        child = Driver(app, "worker.1")
        yield child, child.claim(2)


def log_of(batch):
    journal = Journal()
    journal.clear()
    journal.write_heading(Report(batch.claim, batch.queue, 500), batch.joined_ids)
    journal.write_line(batch.tickets[0] + b"null\n")
    journal.write_outcome(Outcome("b", "retry", 5, b'{"type":"E","message":""}'))
    return journal.last_words() + "\n"


def settle(child, report):
    child.upkeep.settle(child.lease, [report])
    child.upkeep.catch_up()


@seeded
@given(data=st.data(), position=st.integers(-2, 3))
def test_the_journal(claimed, data, position):
    child, batch = claimed
    for snapshot in read_log(data.draw(as_bytes(mangled(log_of(batch)))), position):
        assert snapshot.current not in snapshot.report.ids()
        snapshot.report.claim = batch.claim
        settle(child, snapshot.report)


@pytest.mark.parametrize("name", [b"{}", b'"cut', b'"a"\t1'])
def test_a_result_whose_function_was_scribbled_on_ends_the_journal(claimed, name):
    log = log_of(claimed[1]).encode().replace(b"\4null\n", b"\4null\t%b\n" % name)
    assert [snapshot.report.count for snapshot in read_log(log, 0)] == [0]


@pytest.mark.parametrize("claim", ["", "scribbled", "0/x", "0"])
def test_a_claim_that_was_scribbled_on_in_the_journal_is_ignored(claim):
    child = Driver(Conqueue(REDIS_URL=f"memory://{uuid4()}"), "worker.1")
    settle(child, Report(claim, "jobs", 500, [], [Outcome("b", "hand_back")]))
    assert not child.upkeep.has_unsent_outcomes
