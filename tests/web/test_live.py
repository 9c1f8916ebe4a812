"""What a page does by itself in Chromium: refreshes, searches, selections and streams."""

import socket
import threading
import time
from contextlib import contextmanager
from datetime import UTC, datetime

import pytest
import uvicorn
from playwright.sync_api import expect

from conqueue import Conqueue
from conqueue.lib.outcomes import describe_error
from conqueue.testing.contract.driver import Driver
from tests.support.settings import configuration
from tests.web.browsing import fits, refreshed
from tests.web.conftest import WORKER

pytestmark = pytest.mark.not_on_sqlite("it is the page's script that is tested")
AWAY = {"error": "The store is away."}


@pytest.fixture
def fail(app):
    child = Driver(app, "worker.1")

    def fail(kind, payloads, traceback=""):
        tasks = app.client().add_tasks("jobs", payloads)
        while batch := child.claim(1000):
            child.settle(batch, "fail", body=describe_error(kind, "it broke", traceback))
        return tasks

    return fail


def test_the_row_under_the_mouse_stays_there_whatever_comes_and_goes(client, fail, open_dashboard):
    for kind in ("First", "Second", "Third"):
        fail(kind, [1, 2])
    page = open_dashboard()
    button = page.get_by_role("row", name="Second").get_by_role("button", name="Delete")
    button.hover()
    place, queue = button.bounding_box(), client.queue("jobs")
    groups = {one.error.split(":")[0]: one.id for one in queue.failures()}

    for change in (
        lambda: [client.add_task(f"above{number}", 1) for number in range(3)],
        lambda: fail("Fourth", [1]),
        lambda: [queue.delete_failed(group=groups[kind]) for kind in ("First", "Third")],
    ):
        change()
        refreshed(page)
        assert button.bounding_box() == pytest.approx(place, abs=1)
    expect(page.get_by_text("Rows stay in place")).to_be_visible()
    expect(page.get_by_role("row", name="Third").get_by_role("button").first).to_be_disabled()

    page.mouse.move(0, 0)
    expect(page.get_by_role("row", name="Third")).to_have_count(0)
    expect(page.get_by_role("row", name="Fourth")).to_be_visible()


def test_a_selection_and_a_scroll_outlast_refreshes_and_actions(client, fail, open_dashboard):
    [task] = fail("Wide", [{"keep": "this"}], traceback="x" * 2000)
    page = open_dashboard(viewport={"width": 900, "height": 400})
    page.goto(f"{page.address}/task?id={task.id}")
    traceback = page.locator("details pre")
    traceback.evaluate("block => block.scrollLeft = 300")
    page.locator("[data-key=payload] pre").select_text()
    task.retry()
    expect(page.get_by_role("heading", level=1)).to_contain_text("queued")
    assert '"keep": "this"' in page.evaluate("String(getSelection())")
    assert traceback.evaluate("block => block.scrollLeft") == 300

    last = client.add_tasks("jobs", range(30))[20]
    page.goto(f"{page.address}/queue?name=jobs")
    button = page.get_by_role("row", name=last.id).get_by_role("button")
    button.scroll_into_view_if_needed()
    scroll = page.evaluate("scrollY")
    button.click()
    expect(page.get_by_role("status")).to_have_text("Cancelled 1 task in jobs: 20.")
    expect(page.get_by_role("status")).to_be_in_viewport()
    assert page.evaluate("scrollY") == scroll > 0


def test_selected_rows_are_named_and_only_they_are_changed(client, fail, open_dashboard):
    tasks = fail("Broken", range(5))
    page = open_dashboard()
    page.goto(f"{page.address}/queue?name=jobs&status=failed")
    expect(page.get_by_role("button", name="Delete selected")).to_be_disabled()
    page.get_by_label("Select every row").check()
    page.get_by_label(f"Select {tasks[1].id}").uncheck()
    late = fail("Late", [9, 10])
    refreshed(page)
    page.get_by_role("button", name="Delete selected").click()
    expect(page.get_by_role("status")).to_contain_text("Deleted 4 tasks from jobs, with ")
    assert page.questions == ["Delete 4 failed tasks in jobs?\nBroken: it broke"]
    assert set(client.queue("jobs").task_ids("failed")) == {one.id for one in [tasks[1], *late]}


def test_an_action_on_all_matches_reaches_only_what_was_found(client, fail, open_dashboard):
    tasks = fail("Broken", [f"<i>order</i> {number % 2}" for number in range(2400)])
    page = open_dashboard()
    state = page.locator("#search-state")
    page.goto(f"{page.address}/search?q=<i>order</i>+1&queue=jobs")
    expect(state).to_have_text("1,200 found, among all 2,400 tasks.")
    expect(page.locator("mark").first).to_have_text("<i>order</i> 1")
    late = fail("Broken", ["<i>order</i> 1"])
    tasks[1].retry()
    fail("Another", [])
    page.get_by_role("button", name="Delete all 1,200").click()
    what = "1,200 failed tasks in jobs that matched “<i>order</i> 1”"
    expect(page.locator("#notice")).to_have_text(
        f"Deleted {what.replace('1,200', '1,199')}. Left 1 task that had moved on."
    )
    assert page.questions == [f"Delete {what}?"]
    assert (client.queue("jobs").stats().failed, late[0].status()) == (1202, "failed")
    expect(page.get_by_role("button", name="Delete all")).to_be_hidden()


def test_a_search_says_none_only_once_it_has_looked_everywhere(
    app, fail, open_dashboard, monkeypatch
):
    monkeypatch.setattr("conqueue.web.pages.search._SECONDS", 0)  # each part is then one step
    fail("Broken", range(2500))
    with serving(app) as address:
        page, held = open_dashboard(address=address), []
        page.route("**/search?after=*", lambda route: held.append(route), times=1)
        page.goto(f"{address}/search?q=nowhere&queue=&status=failed")
        state, none = page.locator("#search-state"), page.get_by_text("No task matches")
        expect(state).to_contain_text("Searching: 0 found so far, among ")
        expect(page.get_by_label("The search's progress")).to_have_attribute("max", "2500")
        page.get_by_role("button", name="Stop").click()
        held[0].continue_()
        expect(state).to_contain_text("Stopped before it had looked everywhere: 0 found so far")
        expect(none).to_be_hidden()
        page.get_by_role("link", name="Go on").click()
        expect(none).to_be_visible()
        expect(state).to_have_text("0 found, among all 2,500 tasks.")
        page.close()


def test_a_durable_task_shows_its_steps_and_can_be_answered_and_retried(
    project, client, open_dashboard
):
    project.start_python(*WORKER, POOLSIZE_PER_WORKER=1)
    task = client.enqueue("shop.fulfil", [7], queue="shop", task_id="order/7")
    page = open_dashboard(viewport={"width": 360, "height": 700})
    page.get_by_label("Find a task").fill("order/7")
    page.keyboard.press("Enter")
    value, stream = (
        page.get_by_label("It waits for the message approval"),
        page.locator("#stream li"),
    )
    value.fill("no")
    reserved = "<b>reserved</b> at https://ann:***@a.example \\u202e"
    steps = ["reserve step", "cool off sleep", "pack child", "approval message"]
    expect(page.locator("#steps tbody tr")).to_contain_text(steps)
    expect(stream).to_have_text([reserved])
    assert fits(page)
    page.get_by_role("button", name="Send").click()
    expect(page.get_by_text("not valid JSON")).to_be_visible()
    refreshed(page)
    expect(value).to_have_value("no")
    value.fill('"<i>no</i>"')
    page.get_by_role("button", name="Send").click()
    expect(stream).to_have_text([reserved, "<i>no</i>"])

    expect(page.get_by_role("row", name="5. ship")).to_contain_text("ValueError: it was not appr")
    page.get_by_role("row", name="approval").get_by_role("button", name="Retry from this").click()
    assert "It forgets 1 saved step," in page.questions[-1]
    value.fill('"yes"')
    page.get_by_role("button", name="Send").click()
    assert task.result(timeout=20) == "shipped"
    expect(stream.last).to_have_text("yes")


@pytest.mark.parametrize("store", ["memory://", "sqlite"])
def test_charts_hold_across_an_hour_midnight_and_a_change_of_the_clocks(
    store, sqlite_file, open_dashboard, monkeypatch
):
    """In Berlin, 02:00 to 03:00 comes twice that night. memory:// runs Redis's scripts."""
    clock = {"shift": 0.0}
    real_ns = time.time_ns
    monkeypatch.setattr(time, "time_ns", lambda: real_ns() + int(clock["shift"] * 1e9))
    monkeypatch.setattr(time, "time", lambda: time.time_ns() / 1e9)
    url = sqlite_file.url if store == "sqlite" else store
    app = Conqueue(configuration(REDIS_URL=url, WEB_TOKEN="a-token"))

    def succeed(count, day, hour, minute):
        moment = datetime(2026, 10, day, hour, minute, tzinfo=UTC)
        clock["shift"] = moment.timestamp() - real_ns() / 1e9
        app.client().add_tasks("jobs", range(count))
        child = Driver(app, f"worker{count}.1")
        child.succeed(child.claim(count))

    for count, moment in enumerate(
        [(23, 22, 10), (24, 21, 59), (24, 22, 0), (25, 0, 10), (25, 0, 59), (25, 1, 0), (25, 1, 10)]
    ):
        succeed(count + 1, *moment)
    with serving(app) as address:
        page = open_dashboard(address=address, timezone_id="Europe/Berlin")
        bars = page.locator("figure", has_text="Throughput").locator("rect title")
        expect(bars).to_contain_text(
            ["02:59 CEST: 5 per min", "02:00 CET: 6 per min", "02:10 CET: 7 per min"]
        )
        expect(bars).to_have_count(3)
        page.get_by_role("link", name="Last day").click()
        expect(bars).to_contain_text(["Sat", "Sun", "Sun", "Sun", "Sun"])
        expect(bars).to_have_count(5)
        expect(bars).to_contain_text(
            [
                "23:30 CEST: 2 per 30 min",
                "00:00 CEST: 3 per 30 min",
                "02:00 CEST: 4 per 30 min",
                "02:30 CEST: 5 per 30 min",
                "02:00 CET: 13 per 30 min",
            ]
        )
        page.close()


@contextmanager
def serving(app):
    """In this process, so that a test can change its clock or its limits."""
    server = uvicorn.Server(uvicorn.Config(app.web(), log_config=None))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        (thread := threading.Thread(target=server.run, args=([listener],))).start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join()


def test_an_outage_during_an_action_on_all_matches_says_what_may_have_been_done(
    fail, open_dashboard
):
    fail("Broken", range(2500))
    page, answers = open_dashboard(), [{"json": {"tasks": 1000}}, {"status": 503, "json": AWAY}]
    page.goto(f"{page.address}/search?q=broke&queue=jobs")
    page.route("**/do/matches/*", lambda route: route.fulfill(**answers.pop(0)))
    page.get_by_role("button", name="Retry all 2,500").click()
    expect(page.locator("#notice")).to_contain_text(
        "Up to 1,000 more may have been done. It stopped before the other 500 tasks."
    )
    expect(page.get_by_role("alert")).to_have_text(AWAY["error"])
