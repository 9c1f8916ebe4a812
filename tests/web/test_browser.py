"""The dashboard's main flows, in Chromium."""

import pytest
from playwright.sync_api import expect

from tests.acceptance.actions import fail_at_first, hold
from tests.support.steps import step
from tests.support.topologies import Sentinels
from tests.support.waiting import wait_until
from tests.web.browsing import fits, refreshed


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

    page.get_by_role("link", name="ValueError: attempt 1 broke").click()
    page.get_by_role("link", name=task.id).click()
    expect(page.locator("details").get_by_text("in fail_at_first")).to_be_visible()
    page.get_by_role("link", name="Failures").click()
    page.get_by_role("button", name="Retry", exact=True).click()
    expect(page.get_by_role("status")).to_contain_text("Retried 1 failed task in jobs, with Value")
    assert task.result(timeout=20) == "attempt 2"

    page.get_by_role("link", name="Overview").click()
    page.get_by_role("link", name="jobs").click()
    page.get_by_role("button", name="Pause").click()
    expect(page.get_by_role("button", name="Resume")).to_be_visible()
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
    expect(page.get_by_role("button", name="Pause")).to_be_visible()

    client.add_schedule("nightly", cron="0 0 1 1 *", queue="jobs", data=step(hold, "held"))
    page.get_by_role("link", name="Schedules").click()
    page.get_by_role("button", name="Run").click()
    expect(page.get_by_role("status").get_by_role("link", name="Show it")).to_be_visible()
    page.get_by_role("link", name="Workers").click()
    page.get_by_role("link", name=client.schedules()[0].last_task_id).click()
    page.get_by_role("button", name="Cancel").click()
    expect(page.get_by_role("heading", level=1)).to_contain_text("cancelled")
    page.get_by_role("button", name="Log out").click()
    expect(page.get_by_label("Token")).to_be_visible()


def test_the_page_says_that_redis_is_down_and_recovers(client, redis_server, open_dashboard):
    page = open_dashboard(viewport={"width": 900, "height": 300})
    redis_server.stop()
    expect(page.get_by_role("alert")).to_contain_text("is unreachable")
    page.mouse.wheel(0, 2000)
    expect(page.get_by_role("alert")).to_be_in_viewport()
    page.reload()
    expect(page.get_by_role("heading")).to_have_text("The store is unavailable")
    redis_server.start()
    expect(page.get_by_role("heading", name="Queues")).to_be_visible()


@pytest.mark.not_on_sqlite("it is the layout that is tested")
def test_it_works_on_a_phone_by_keyboard_and_in_the_dark(client, open_dashboard):
    task = client.add_task("a-queue-with-a-long-name/" * 3, "x" * 500, delay=600)
    page = open_dashboard(viewport={"width": 360, "height": 700}, color_scheme="dark")

    def background():
        return page.locator("body").evaluate("body => getComputedStyle(body).backgroundColor")

    dark = background()
    page.get_by_role("button", name="light and dark").press("Enter")
    assert fits(page) and background() != dark
    page.get_by_role("button", name="Pause").focus()
    client.add_task("another", 1)
    expect(page.get_by_role("link", name="another")).to_be_visible()
    expect(page.get_by_role("row", name="long-name").get_by_role("button")).to_be_focused()
    for label in ("Resume", "Pause"):
        page.keyboard.press("Enter")
        expect(
            page.get_by_role("row", name="long-name").get_by_text(label, exact=True)
        ).to_be_focused()
        expect(page.locator("[data-sending]")).to_have_count(0)
    page.keyboard.type(f"/{task.id}\n")
    expect(page.get_by_text("Waits for its time")).to_be_visible()
    assert fits(page) and background() != dark

    page.keyboard.type("/xxxx\n")
    page.get_by_label(f"Select {task.id}").press("Space")
    assert fits(page)
    page.get_by_role("button", name="Run now selected").press("Enter")
    expect(page.locator("#notice")).to_contain_text("Queued 1 task in a-queue")
    page.get_by_role("link", name="long-name").press("Enter")
    expect(page.get_by_role("link", name=task.id)).to_be_visible()
    assert fits(page)


@pytest.mark.not_on_sqlite("it starts servers of its own")
def test_an_open_page_follows_a_failover(project, tmp_path_factory, open_dashboard):
    with Sentinels(tmp_path_factory.mktemp("servers")) as servers:
        project.configure(REDIS_URL=servers.start().url)
        client = project.client()
        client.add_task("before", 1)
        page = open_dashboard()
        client.add_task("before", 2)  # it waits for the replica, which then has the login too
        servers.primary.kill()
        wait_until(lambda: servers.primary_port() == servers.replica.port, timeout=60)
        page.get_by_role("button", name="Pause").focus()
        refreshed(page)
        page.keyboard.press("Enter")
        expect(page.get_by_role("button", name="Resume")).to_be_visible()
        expect(page.get_by_role("alert")).to_have_count(0)
        assert client.queue("before").stats().paused
