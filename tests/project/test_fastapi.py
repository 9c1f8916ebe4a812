"""The order pipeline in examples/, with real processes and in Chromium."""

import json
import re
from uuid import uuid4

import httpx
import pytest
from playwright.sync_api import expect

from tests.support.deploying import deploy
from tests.support.project import ROOT
from tests.support.redis_server import reserve_port
from tests.support.waiting import wait_until
from tests.web.browsing import browser  # noqa: F401

EXAMPLE = ROOT / "examples/fastapi_app"
SHORT_SLEEP = {"COOL_OFF_SECONDS = 3": "COOL_OFF_SECONDS = 0.2"}
STALL_ONCE_PAID = {"    return answer.": "    time.sleep(600)\n    return answer."}
CHARGE = '    charge = me.step("charge", pay, "charges", {"cents": cents})\n'
TELL_CHARGED = '    tell("charged", f"Charged ${cents / 100:.2f}.")\n'
# It adds two steps in front, and swaps the next two.
NEW_RELEASE = {
    CHARGE + TELL_CHARGED: '    me.step("check", len, order.items)\n'
    + '    tell("checked", "In stock.")\n'
    + TELL_CHARGED
    + CHARGE
}
MARKUP = "<img src=x onerror=alert(1)>"


class Shop:
    """The example's processes. The site keeps its port through a restart."""

    def __init__(self, project, port):
        self._project, self._port = project, port
        project.python_path.append(EXAMPLE)
        payments = project.start_python("-m", "uvicorn", "payments:service", "--port", "0")
        self.start_site()
        self._payments_url = payments.wait_for_output(r"running on (http://\S+)")[1]
        self.url = f"http://127.0.0.1:{port}"

    def start_site(self):
        command = ["-m", "uvicorn", "main:site", "--port", str(self._port)]
        token = {"CONQUEUE_WEB_TOKEN": "a-token"}
        self.site = self._project.start_python(*command, environment=token)
        self.site.wait_for_output("running on")

    def deploy(self, edits=None):
        edits = SHORT_SLEEP | (edits or {})
        return deploy(self._project, EXAMPLE / "orders.py", edits, PAYMENTS_URL=self._payments_url)

    def books(self, kind):
        return httpx.get(f"{self._payments_url}/{kind}", trust_env=False).json()


@pytest.fixture
def shop(project):
    with reserve_port() as reservation:
        yield Shop(project, reservation.getsockname()[1])


@pytest.fixture
def api(shop):
    with httpx.Client(base_url=shop.url, trust_env=False, timeout=20) as api:
        yield api


@pytest.fixture
def page(shop, browser):  # noqa: F811
    page, problems = browser.new_page(), []
    page.on("pageerror", lambda error: problems.append(error))
    page.goto(shop.url)
    yield page
    assert problems == []


def stages_in(answer):
    return [json.loads(data)["stage"] for data in re.findall(r"data: (\{.*)", answer.text)]


def test_an_order_is_charged_once_through_a_kill_and_a_deploy(shop, api, client):
    worker = shop.deploy(STALL_ONCE_PAID)
    order_id = uuid4()
    path, task = f"/orders/{order_id}", client.handle(f"order-{order_id}")
    for _ in range(2):
        assert api.put(path, json={"items": ["book", "lamp", "book"]}).status_code == 204
    wait_until(lambda: shop.books("charges"))
    worker.kill_all()  # the service has charged, and the step is not saved

    worker = shop.deploy()
    wait_until(lambda: task.status() == "waiting")
    assert worker.stop() == 0
    for decision in (True, False):  # the first counts
        assert api.put(f"{path}/approval", json=decision).status_code == 204
    shop.deploy(NEW_RELEASE)

    assert [label.split()[0] for label in task.result(timeout=20)] == ["book", "lamp", "book"]
    assert [(one["cents"], one["requests"]) for one in shop.books("charges")] == [(3600, 2)]
    assert shop.books("refunds") == []
    parcels = [client.handle(step.child_id).info() for step in task.info().steps if step.child_id]
    assert max(one.started_at for one in parcels) < min(one.ended_at for one in parcels)

    stages = ["charged", "asked", "checked", "approved", "shipping", "shipped"]
    assert stages_in(api.get(f"{path}/events")) == stages
    assert stages_in(api.get(f"{path}/events", headers={"Last-Event-ID": "4"})) == stages[4:]
    assert api.put(f"/orders/{uuid4()}/approval", json=True).status_code == 404
    assert api.put(f"/orders/{uuid4()}", json={"items": []}).status_code == 422
    assert api.get("/tasks/").status_code == 401
    assert "/tasks/queue?name=orders" in api.get("/tasks/", auth=("", "a-token")).text


def test_the_page_follows_an_order_through_reloads_and_outages(shop, page, redis_server):
    stages = page.get_by_role("list", name="Progress").get_by_role("listitem")
    state, problem = page.get_by_role("status"), page.get_by_role("alert")
    items = page.get_by_label("Items")

    def press(name):
        page.get_by_role("button", name=name).click()

    items.fill(f"lamp, {MARKUP}")
    press("Order")
    expect(state).to_have_text("Waiting for a worker.")
    shop.deploy()
    so_far = ["Charged $24.00.", "Asked for approval."]
    expect(stages).to_have_text(so_far)
    page.reload()
    expect(stages).to_have_text(so_far)
    page.get_by_role("link", name="The dashboard").click()
    page.wait_for_url("**/tasks/**")
    page.go_back()
    expect(stages).to_have_text(so_far)

    shop.site.kill_all()
    expect(state).to_contain_text("The shop cannot be reached")
    items.fill("vase")
    press("Order")
    expect(problem).to_contain_text(
        "Your order may not have been stored. The shop cannot be reached."
    )
    shop.start_site()
    expect(state).to_have_text("In progress.")

    redis_server.stop()
    expect(state).to_contain_text("The order store is away")
    press("Approve")
    expect(problem).to_contain_text("Your decision may not have been stored.")
    page.reload()
    expect(state).to_contain_text("The order store is away")
    items.fill("rug")
    press("Order")
    expect(problem).to_contain_text("Your order was not stored. The order store is away.")
    expect(page.get_by_role("link", name="rug")).to_have_count(0)
    items.fill("vase")
    press("Order")
    expect(problem).to_contain_text("Your order may not have been stored. The order store is away.")
    redis_server.start()

    press("Approve")
    expect(state).to_have_text("Done.")
    expect(stages).to_have_count(5)
    expect(stages.last).to_contain_text(MARKUP)
    expect(page.get_by_role("heading", name=MARKUP)).to_be_visible()
    expect(page.locator("img")).to_have_count(0)

    press("Order")  # the vase, which is still in the form
    expect(stages).to_have_text(["Charged $12.00.", "Asked for approval."])
    press("Decline")
    expect(stages.last).to_contain_text("refunded")
    charges = shop.books("charges")
    assert [one["cents"] for one in charges] == [2400, 1200]
    assert [one["charge"] for one in shop.books("refunds")] == [charges[1]["id"]]

    page.goto(shop.url)
    page.get_by_role("link", name=MARKUP).click()
    expect(stages).to_have_count(5)

    # It is stored, and the page is left before the answer comes.
    held = []
    page.route("**/orders/*", held.append, times=1)
    items.fill("clock")
    press("Order")
    unconfirmed = page.get_by_role("listitem").filter(has_text="not confirmed")
    expect(unconfirmed).to_contain_text("clock")
    wait_until(lambda: page.title() and held)[0].fetch()  # a call lets Playwright handle events
    page.reload()
    unconfirmed.get_by_role("link").click()
    expect(stages).to_have_text(["Charged $12.00.", "Asked for approval."])
    expect(unconfirmed).to_have_count(0)

    page.goto(f"{shop.url}/#{uuid4()}")
    expect(state).to_contain_text("There is no such order")
