"""`conqueue web --root-path` behind a real nginx, in Chromium."""

import os
import re
import shutil

import httpx
import pytest
from click.testing import CliRunner
from playwright.sync_api import expect, sync_playwright

from conqueue.cli.main import main
from conqueue.cli.root_path import UnderRoot
from tests.support.nginx import HOST, nginx
from tests.web.conftest import TOKEN
from tests.web.visiting import BEARER, visitor

pytestmark = pytest.mark.not_on_sqlite
ROOT = "/ops/tasks"
expect.set_options(timeout=20_000)


@pytest.fixture
def page():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=os.environ.get("CHROMIUM") or shutil.which("chromium"),
            args=[
                "--disable-background-networking",
                "--no-proxy-server",
                f"--host-resolver-rules=MAP {HOST} 127.0.0.1, MAP * ~NOTFOUND",
            ],
        )
        page = browser.new_page(ignore_https_errors=True)
        page.on("dialog", lambda dialog: dialog.accept())
        yield page


@pytest.fixture
def upstream(project):
    arguments = ("-m", "conqueue", "web", "--port", "0", "--root-path", f"{ROOT}/")
    server = project.start_python(*arguments, environment={"CONQUEUE_WEB_TOKEN": TOKEN})
    return server.wait_for_output(rf"Serving at (\S+){ROOT}\n")[1]


def log_in(page):
    page.get_by_label("Token").fill(TOKEN)
    page.keyboard.press("Enter")


def test_an_operator_works_through_tls_and_logs_out(upstream, client, page, tmp_path):
    client.add_task("jobs")
    failed = []
    page.on("response", lambda answer: answer.status >= 400 and failed.append(answer.url))
    with nginx(tmp_path, ROOT, upstream, tls=True, strips=True) as address:
        page.goto(f"{address}/workers")
        log_in(page)
        expect(page).to_have_url(f"{address}/workers")
        for name in ("Failures", "Schedules", "Overview"):
            page.get_by_role("navigation").get_by_role("link", name=name).click()
            expect(page).to_have_title(re.compile(name))
        page.get_by_role("button", name="Pause").click()
        expect(page.locator("#notice")).to_contain_text("jobs")
        assert client.queue("jobs").stats().paused

        [cookie] = [one for one in page.context.cookies() if "login" in one["name"]]
        assert (cookie["secure"], cookie["httpOnly"], cookie["path"]) == (True, True, ROOT)
        copy = httpx.Client(cookies={cookie["name"]: cookie["value"]}, trust_env=False)
        assert copy.get(f"{upstream}/api/queues").status_code == 200
        page.get_by_role("button", name="Log out").click()
        expect(page.get_by_label("Token")).to_be_visible()
        assert copy.get(f"{upstream}/api/queues").status_code == 401
        page.context.add_cookies([cookie])
        page.goto(f"{address}/")
        expect(page.get_by_label("Token")).to_be_visible()
    assert failed == []


def test_over_plain_http_our_forms_work_and_another_origins_do_not(
    upstream, client, page, tmp_path, tmp_path_factory, redis_server
):
    client.add_task("jobs")
    with nginx(tmp_path, ROOT, upstream, tls=False) as address:
        page.goto(f"{address}/login?token={TOKEN}&next=/queue%3Fname%3Djobs")
        page.get_by_role("button", name="Pause").click()
        expect(page.get_by_role("button", name="Resume")).to_be_visible()

        # From another port of the same host, the browser does send the cookie.
        with nginx(tmp_path_factory.mktemp("other"), "/other", upstream, tls=False) as other:
            page.goto(other.removesuffix("/other"))  # nginx's own page for a path that it lacks
            form = f'<form method="post" action="{address}/do/queue/resume?queue=jobs"><button>Go'
            page.set_content(form)
            page.get_by_role("button").click()
            expect(page.locator("#problem")).to_contain_text("another origin")

        # So that the page's refresh cannot find out first that the session has ended.
        page.add_init_script("Object.defineProperty(document, 'hidden', {value: true})")
        page.goto(f"{address}/queue?name=jobs")
        redis_server.call("DEL", *redis_server.call("KEYS", "*#memo:session:*"))
        page.get_by_role("button", name="Resume").click()
        expect(page.locator("#problem")).to_contain_text("nothing was done")
        log_in(page)
        expect(page).to_have_url(re.compile(re.escape(f"{address}/queue?name=jobs")))
        assert client.queue("jobs").stats().paused
        page.get_by_role("button", name="Resume").click()
        expect(page.get_by_role("button", name="Pause")).to_be_visible()


@pytest.mark.parametrize("root", [ROOT, "/workers"])
def test_a_path_means_the_same_with_its_root_and_without(app, root):
    browser = visitor(UnderRoot(app.web(), root), **BEARER)
    pages = {"/": "Overview", "/workers": "Workers", f"{root}/": "Overview"}
    for path, title in ({root: "Overview", f"{root}/workers": "Workers"} | pages).items():
        text = browser.get(path).text
        assert (f"<title>{title}" in text, f'"{root}/static/' in text) == (True, True), path
    assert browser.get("/static/icon.svg").status_code == 200


@pytest.mark.parametrize("root", ["ops", "//other.example", "/a b", "/a/../b", "/a?b", "/api/ops"])
def test_a_wrong_root_path_is_named(store_url, root):
    result = CliRunner().invoke(main, ["web", "--url", store_url, "--port=0", "--root-path", root])
    assert (result.exit_code != 0, f"--root-path is {root!r}" in result.output) == (True, True)
