"""The three-part demo in examples/webhooks."""

import re
import signal
import threading

import httpx
import pytest
from playwright.sync_api import expect

from tests.support.mock_site import MockSite
from tests.support.project import ROOT
from tests.support.redis_server import reserve_port
from tests.support.waiting import wait_until
from tests.web.browsing import browser  # noqa: F401

RUN = ROOT / "examples/webhooks/run.py"
WITHOUT_URL = f"""
import os, runpy
del os.environ["CONQUEUE_REDIS_URL"]
runpy.run_path({str(RUN)!r}, run_name="__main__")
"""
LATIN_1_FEED = """<?xml version="1.0" encoding="ISO-8859-1"?><rss version="2.0"><channel>
<item><title>Caf\xe9 &#8364;3 &#x263A;</title></item>
<item><title/></item>
<item><title>&lt;img src=x onerror=alert(1)&gt;</title></item>
<item><title><![CDATA[Fish &#38; <b>chips</b>]]></title></item>
</channel></rss>""".encode("latin-1")
TITLES = ["Caf\xe9 \u20ac3 \u263a", "(no title)", "<img src=x onerror=alert(1)>", "Fish & chips"]
XML = {"Content-Type": "text/xml"}


@pytest.mark.parametrize(
    ("store_url", "arguments", "stop", "status"),
    [
        ("redis_server", ["-c", WITHOUT_URL], signal.SIGKILL, -signal.SIGKILL),
        ("cluster", [RUN], signal.SIGTERM, 0),
    ],
    ids=["its own redis, killed", "cluster"],
    indirect=["store_url"],
)
def test_a_feed_comes_back_by_callback_and_nothing_is_left(project, arguments, stop, status):
    demo = project.start_python(*arguments)
    address = demo.wait_for_output(r"Open (\S+)", timeout=60)[1]
    with httpx.Client(base_url=address, trust_env=False) as web:
        for path in ("/sample.xml", "/<b>"):
            web.post("/feeds", data={"url": address + path}).raise_for_status()
        feeds = wait_until(lambda: re.match("(?s).*Failed.*<ul>.*", web.get("/feeds").text))[0]
    assert "<li>Tomatoes from seed to sauce<li>Pruning in winter" in feeds
    assert "/&lt;b&gt;</h2><p>Failed: That has no feed entries." in feeds

    demo.signal_group(stop)
    assert demo.wait() == status
    wait_until(lambda: not demo.family())


@pytest.fixture
def feeds():
    with MockSite() as site:
        yield site


def test_the_page_names_causes_keeps_what_is_typed_and_outlasts_outages(
    project,
    browser,  # noqa: F811
    feeds,
    redis_server,
):
    demo = project.start_python(RUN)
    page = browser.new_page()
    page.goto(demo.wait_for_output(r"Open (\S+)", timeout=60)[1])
    field, problem = page.get_by_label("A feed's URL"), page.get_by_role("alert")

    def fetch(url):
        field.fill(url)
        page.get_by_role("button", name="Fetch").click()
        return page.locator("section", has=page.get_by_role("heading", name=url, exact=True))

    def fetch_slowly(path):
        """The feed comes once the event is set."""

        def body():
            release.wait(60)
            yield LATIN_1_FEED

        release = threading.Event()
        feeds.answer(path, (200, XML, body()), (200, XML, LATIN_1_FEED))
        section = fetch(feeds.url + path)
        expect(section).to_contain_text("Fetching…")
        return section, release

    with reserve_port() as nobody:
        dead = fetch(f"http://127.0.0.1:{nobody.getsockname()[1]}/")
        feeds.answer("/bad", (200, XML, LATIN_1_FEED.replace(b"x263A", b"xD800")))
        bad = fetch(f"{feeds.url}/bad")
        slow, release = fetch_slowly("/slow")
        field.fill("half typ")
        expect(dead).to_contain_text("could not be fetched: its host refused the connection.")
        expect(bad).to_contain_text("Failed: That feed is not valid XML.")

    redis_server.stop()
    expect(slow).to_contain_text("The task queue is away.")
    expect(field).to_have_value("half typ")
    expect(field).to_be_focused()
    refused = fetch(f"{feeds.url}/refused")
    expect(problem).to_contain_text("The task queue was away, so that was not fetched.")
    expect(field).to_have_value(f"{feeds.url}/refused")
    expect(refused).to_have_count(0)
    release.set()
    redis_server.start()
    expect(slow.get_by_role("listitem")).to_have_text(TITLES)

    lost, release = fetch_slowly("/lost")
    expect(problem).to_be_empty()
    redis_server.call("FLUSHALL")  # as when it restarts, and has saved nothing
    expect(lost).to_contain_text("no longer has this request. Fetch it again.")
    expect(fetch(f"{feeds.url}/lost").get_by_role("listitem")).to_have_text(TITLES)
    release.set()

    assert (demo.stop(), demo.family()) == (0, set())
    expect(page.get_by_text("This app cannot be reached.")).to_be_visible()
