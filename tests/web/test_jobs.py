"""Four ordinary jobs of an operator, in Chromium, while tasks keep failing."""

import itertools
import re
import threading
from contextlib import contextmanager

from playwright.sync_api import expect

from tests.support.waiting import wait_until
from tests.web.browsing import refreshed
from tests.web.conftest import ON_EVERY_STORE, WORKER


@contextmanager
def failing(client):
    """Three kinds of error, in turn. Gives the ids of the tasks, by function."""
    added, done = {"shop.charge": [], "shop.mail": [], "shop.label": []}, threading.Event()

    def add():
        for number, name in enumerate(itertools.cycle(added)):
            argument = {} if name == "shop.label" else f"late{number}@shop.example"
            added[name].append(client.enqueue(name, [argument], queue="shop").id)
            if done.wait(0.02):
                return

    (thread := threading.Thread(target=add)).start()
    try:
        yield added
    finally:
        done.set()
        thread.join()


@ON_EVERY_STORE
def test_an_operator_does_four_jobs_while_tasks_keep_failing(project, client, open_dashboard):
    project.start_python(*WORKER, POOLSIZE_PER_WORKER=1)
    orders = {
        number: client.enqueue("shop.charge", [f"order {number}"], {"cents": 250}, queue="shop")
        for number in range(3000, 6000)
    }
    refund = client.enqueue("shop.refund", [77], queue="shop", meta={"customer": "Zoë Adé"})
    page = open_dashboard(timezone_id="Asia/Tokyo")
    wait_until(lambda: client.queue("shop").stats().failed == 3000, timeout=60)
    with failing(client) as added:
        find_the_failed_task_of_an_order(page, orders[4711])
        tell_a_customer_what_happened(page, refund)
        deleted = delete_one_kind_of_failure(page, added)
        log_out(page)
    queue = client.queue("shop")
    wait_until(lambda: queue.stats().failed == 3000 + sum(map(len, added.values())) - deleted)
    left = set(queue.task_ids("failed"))
    assert left > {*added["shop.charge"], *added["shop.label"], *(t.id for t in orders.values())}
    assert added["shop.mail"][-1] in left  # it came after the page had counted


def find_the_failed_task_of_an_order(page, task):
    page.get_by_label("Find a task").fill("Order 4711")
    page.keyboard.press("Enter")
    expect(page.locator("#search-state")).to_contain_text("1 found, among all 3,")
    [row] = page.locator("tbody tr").all()
    expect(row).to_contain_text('shop.charge("order 4711", cents=250)')
    expect(row.locator("mark")).to_have_text("order 4711")
    row.get_by_role("link", name=task.id).click()
    expect(page.get_by_role("heading", level=1)).to_contain_text("failed")


def tell_a_customer_what_happened(page, task):
    page.get_by_label("Find a task").fill("zoë adé")
    page.keyboard.press("Enter")
    page.get_by_role("link", name=task.id).click()
    expect(page.locator("#story")).to_contain_text("It is due to be tried again.")
    page.get_by_role("button", name="Run now").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("shop.refund succeeded")
    story = [
        "added to shop",
        "It started",
        "1 failed: TimeoutError: the bank",
        "2 started",
        "succee",
    ]
    expect(page.locator("#story li")).to_contain_text(story)
    hour = (task.info().ended_at.hour + 9) % 24
    expect(page.locator("#story time").last).to_have_text(re.compile(rf" {hour:02}:.* GMT\+9"))
    page.get_by_role("link", name="shop", exact=True).click()
    page.get_by_role("link", name="Succeeded").click()
    expect(page.get_by_role("row", name=task.id)).to_contain_text("shop.refund(…)")
    expect(page.locator("#functions").get_by_role("row", name="shop.refund")).to_have_text(
        re.compile(r"shop.refund\s+1\s+1\s+0\s")
    )


def delete_one_kind_of_failure(page, added):
    page.get_by_role("link", name="Failures").click()
    rows = page.locator("[data-key=failed] tbody tr")
    expect(rows).to_have_count(3)
    box = rows.filter(has_text="mailbox full").get_by_role("button", name="Delete").bounding_box()
    page.mouse.move(box["x"] + 5, box["y"] + 5)
    for _ in range(2):
        refreshed(page)
    page.mouse.down()
    page.mouse.up()
    notice = page.locator("#notice")
    expect(notice).to_contain_text("from shop, with OSError: mailbox full for late")
    asked = re.match(
        r"Delete (\d+) failed tasks? in shop, with OSError: mailbox", page.questions[-1]
    )
    expect(notice).to_contain_text(f"Deleted {asked[1]} failed task")
    count = len(added["shop.mail"])
    wait_until(lambda: len(added["shop.mail"]) > count)
    return int(asked[1])


def log_out(page):
    copy = page.context.cookies()
    page.get_by_role("button", name="Log out").click()
    expect(page.get_by_label("Token")).to_be_visible()
    page.context.add_cookies(copy)
    page.goto(f"{page.address}/failures")
    expect(page.get_by_label("Token")).to_be_visible()
