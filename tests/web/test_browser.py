"""The dashboard's main flows, in Chromium."""

import os
import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.acceptance.actions import fail_at_first, hold
from tests.support.steps import step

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

    def open_dashboard(*, mounted=False, **options):
        if mounted:
            server = project.start_script(MOUNTED, WEB_TOKEN="a-token")
        else:
            token = {"CONQUEUE_WEB_TOKEN": "a-token"}
            server = project.start_python("-m", "conqueue", "web", "--port", "0", environment=token)
        address = server.wait_for_output(r"Serving at (\S+)")[1]
        page = browser.new_page(**options)
        page.on("dialog", lambda dialog: dialog.accept())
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


@pytest.mark.parametrize(
    ("mounted", "store_url"),
    [(False, "redis_server"), (True, "sqlite_file")],
    ids=["at the root, on Redis", "under a path, on SQLite"],
    indirect=["store_url"],
)
def test_an_operator_finds_a_failure_retries_it_and_runs_the_queue(
    project, client, open_dashboard, mounted
):
    page = open_dashboard(mounted=mounted)
    expect(page.get_by_text("There are no queues yet")).to_be_visible()
    task = client.add_task("jobs", step(fail_at_first, "flaky", times=1), retries=0)
    expect(page.get_by_text("No worker serves it")).to_be_visible()  # with no reload
    project.start_worker()

    page.get_by_role("link", name="ValueError: attempt … broke").click()
    page.get_by_role("link", name=task.id).click()
    expect(page.get_by_text("in fail_at_first")).to_be_visible()
    page.get_by_role("link", name="Failures").click()
    page.get_by_role("button", name="Retry", exact=True).click()
    expect(page.get_by_role("status")).to_have_text("Retried 1 task in jobs.")
    assert task.result(timeout=20) == "attempt 2"

    page.get_by_role("link", name="Overview").click()
    page.get_by_role("link", name="jobs").click()
    page.get_by_role("button", name="Pause").click()
    page.get_by_text("Add a task").click()
    page.get_by_label("Payload, as JSON").fill('"typed by hand')
    page.get_by_role("button", name="Add", exact=True).click()
    expect(page.get_by_text("not valid JSON")).to_be_visible()
    page.get_by_label("Payload, as JSON").press_sequentially('"')
    page.get_by_role("button", name="Add", exact=True).click()
    expect(page.get_by_text("Waits for its paused queue")).to_be_visible()
    page.get_by_role("link", name="jobs").click()
    page.get_by_role("button", name="Purge").click()
    expect(page.get_by_role("status")).to_have_text("Deleted 1 task from jobs.")
    page.get_by_role("button", name="Resume").click()

    client.add_schedule("nightly", cron="0 0 1 1 *", queue="jobs", data=step(hold, "held"))
    page.get_by_role("link", name="Schedules").click()
    page.get_by_role("button", name="Run").click()
    page.get_by_role("link", name="Workers").click()
    page.get_by_role("link", name=client.schedules()[0].last_task_id).click()
    page.get_by_role("button", name="Cancel").click()
    expect(page.get_by_role("heading", level=1)).to_contain_text("cancelled")
    page.get_by_role("button", name="Log out").click()
    expect(page.get_by_label("Token")).to_be_visible()


def test_the_page_says_that_redis_is_down_and_recovers(client, redis_server, open_dashboard):
    page = open_dashboard()
    redis_server.stop()
    expect(page.get_by_role("alert")).to_contain_text("is unreachable")
    page.reload()
    expect(page.get_by_role("heading")).to_have_text("The store is unavailable")
    redis_server.start()
    expect(page.get_by_role("heading", name="Queues")).to_be_visible()


def test_it_works_on_a_phone_by_keyboard_and_in_the_dark(client, open_dashboard):
    task = client.add_task("a-queue-with-a-long-name/" * 3, "x" * 500, delay=600)
    page = open_dashboard(viewport={"width": 360, "height": 700}, color_scheme="dark")

    def background():
        return page.locator("body").evaluate("body => getComputedStyle(body).backgroundColor")

    def fits():
        return page.locator("html").evaluate("root => root.scrollWidth <= root.clientWidth")

    dark = background()
    page.get_by_role("button", name="light and dark").press("Enter")
    assert fits() and background() != dark
    page.get_by_role("button", name="Pause").focus()
    client.add_task("another", 1)
    expect(page.get_by_role("link", name="another")).to_be_visible()
    expect(page.get_by_role("row", name="long-name").get_by_role("button")).to_be_focused()
    page.keyboard.type(f"/{task.id}\n")
    expect(page.get_by_text("Waits for its time")).to_be_visible()
    assert fits() and background() != dark
