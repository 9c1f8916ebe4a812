"""Whatever we parse gives a value or an error of ours, and gives it quickly."""

import os
from contextlib import suppress

import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from conqueue import Conqueue, ConqueueError, retry_after_seconds
from conqueue.lib.http_tasks import read_allowed_hosts, read_url
from conqueue.lib.outcomes import MARK
from conqueue.lib.payloads import read_raw
from conqueue.lib.queues import read_rate
from conqueue.lib.timing import read_timing
from conqueue.store.redis.reports import pack
from conqueue.worker.journal import read_log
from tests.support.settings import configuration

pytestmark = pytest.mark.timeout(60 + int(os.environ.get("FUZZ_EXAMPLES", 0)) // 20)
seeded = settings(
    max_examples=int(os.environ.get("FUZZ_EXAMPLES", 300)),
    derandomize=True,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
ENTRY = MARK.decode() + "0" * 28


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
        assert Conqueue(configuration(REDIS_URL=url)).settings.redis_url == url.strip()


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


LOG = (
    f'#[0,7,500,"jobs","\\u0001{"0" * 28}\\u0001b"]\n'
    f"{ENTRY}1700000000000null\n"
    'retry\t\x01b\t5\t{"type":"E","message":""}\n'
)


@seeded
@given(as_bytes(mangled(LOG)), st.integers(-2, 3))
def test_the_journal(log, position):
    for snapshot in read_log(log, position):
        [header], _ = pack([snapshot.report])
        assert header["outcomes"] == len(snapshot.report.outcomes)
