"""A dashboard in Chromium, for the tests that conftest.py gives these fixtures to."""

import os
import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

MOUNTED = """
    import socket
    import uvicorn
    from fastapi import FastAPI

    web, site = Conqueue(Configuration).web(), FastAPI()
    site.mount("/ops/tasks", web)
    listener = socket.create_server(("127.0.0.1", 0))
    print(f"Serving at http://127.0.0.1:{listener.getsockname()[1]}/ops/tasks", flush=True)
    uvicorn.Server(uvicorn.Config(site, log_level="warning")).run([listener])
"""
# The page waits 2 s between refreshes, which the tests need not sit through.
QUICK_REFRESHES = """{
    const wait = setTimeout;
    window.setTimeout = (act, ms, ...rest) => wait(act, ms === 2000 ? 400 : ms, ...rest);
}"""
expect.set_options(timeout=20_000)


@pytest.fixture
def browser():
    # Not shared: while Playwright runs, its event loop would get in the way of other tests.
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=os.environ.get("CHROMIUM") or shutil.which("chromium"),
            args=["--disable-background-networking"],
        )


@pytest.fixture
def open_dashboard(project, browser):
    problems = []

    def serve(mounted):
        if mounted:
            server = project.start_script(MOUNTED, WEB_TOKEN="a-token")
        else:
            token = {"CONQUEUE_WEB_TOKEN": "a-token"}
            server = project.start_python("-m", "conqueue", "web", "--port", "0", environment=token)
        return server.wait_for_output(r"Serving at (\S+)")[1]

    def open_dashboard(*, mounted=False, address=None, **options):
        address = address or serve(mounted)
        page = browser.new_context(**{"locale": "en-GB", **options}).new_page()
        page.address = address
        page.questions = []
        page.on("dialog", lambda dialog: (page.questions.append(dialog.message), dialog.accept()))
        page.add_init_script(QUICK_REFRESHES)
        page.on("pageerror", problems.append)
        page.on(
            "console", lambda line: "Content Security" in line.text and problems.append(line.text)
        )
        page.on("request", lambda sent: sent.url.startswith(address) or problems.append(sent.url))
        page.goto(f"{address}/")
        page.get_by_label("Token").fill("a-token")
        page.keyboard.press("Enter")
        expect(page).to_have_title(re.compile("Overview"))
        return page

    yield open_dashboard
    assert problems == []


def refreshed(page):
    """Returns once the page shows a refresh that began after this call."""
    for _ in range(2):
        page.evaluate('() => new Promise((resolve) => addEventListener("updated", resolve))')


def fits(page):
    return page.locator("html").evaluate("root => root.scrollWidth <= root.clientWidth")
