"""The three-part demo in examples/webhooks."""

import httpx
import pytest

from tests.support.project import ROOT
from tests.support.waiting import wait_until

RUN = ROOT / "examples/webhooks/run.py"
WITHOUT_URL = f"""
import os, runpy
del os.environ["CONQUEUE_REDIS_URL"]
runpy.run_path({str(RUN)!r}, run_name="__main__")
"""


@pytest.mark.parametrize(
    ("store_url", "arguments"),
    [("redis_server", ["-c", WITHOUT_URL]), ("cluster", [RUN])],
    ids=["its own redis", "cluster"],
    indirect=["store_url"],
)
def test_a_feed_comes_back_by_callback_and_shows_on_the_page(project, arguments):
    demo = project.start_python(*arguments)
    address = demo.wait_for_output(r"Open (\S+)", timeout=60)[1]
    with httpx.Client(base_url=address, trust_env=False, follow_redirects=True) as browser:
        for path in ("/sample.xml", "/<b>"):
            browser.post("/feeds", data={"url": address + path}).raise_for_status()
        page = wait_until(lambda: "Fetching" not in (text := browser.get("/").text) and text)
    assert "<li>Tomatoes from seed to sauce<li>Pruning in winter" in page
    assert ("/&lt;b&gt;</h2><p>Failed: That has no feed entries." in page, "<b>" in page) == (
        True,
        False,
    )
    assert (demo.stop(), demo.family()) == (0, set())
