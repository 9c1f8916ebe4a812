"""Logging in and out, and what a browser is told when it is refused."""

import random
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.routing import Mount

from conqueue import Conqueue
from conqueue.web import sessions, streams
from conqueue.web.cookies import Notice, go, read_notice
from tests.support.waiting import wait_until
from tests.web.conftest import TOKEN
from tests.web.visiting import (
    BEARER,
    be_impatient,
    dashboard,
    is_in,
    log_in,
    notice_of,
    text_of,
    visitor,
)

on_redis = pytest.mark.not_on_sqlite


@pytest.fixture
def web(app, monkeypatch):
    be_impatient(monkeypatch)
    return dashboard(app, lambda fields: fields.get("say", "Done."))


@pytest.fixture
def browser(web):
    return log_in(visitor(web))


def copy_of(browser, web, address="http://ops.test"):
    return visitor(web, address, cookies=dict(browser.cookies))


def test_a_logout_ends_every_copy_of_that_session_and_no_other(app, web, browser):
    copies = [copy_of(browser, web), copy_of(browser, app.web(), "http://ops.test:8081")]
    late, colleague = dict(browser.cookies), log_in(visitor(web))
    assert all(map(is_in, copies)) and TOKEN not in str(late)
    assert browser.post("/logout").headers["location"] == "/login"
    copies.append(visitor(app.web(), cookies=late))
    assert (any(map(is_in, copies)), dict(browser.cookies), is_in(colleague)) == (False, {}, True)


@on_redis
def test_a_session_ends_with_a_new_login_a_new_token_or_its_week(app, web, browser, monkeypatch):
    before = copy_of(browser, app.web())
    assert (is_in(log_in(browser)), is_in(before)) == (True, False)
    app.reconfigure(WEB_TOKEN="another")
    [value] = browser.cookies.values()
    [name] = log_in(visitor(changed := app.web()), "another").cookies
    assert not is_in(visitor(changed, cookies={name: value}))
    later = sessions.time.time() + sessions.SESSION_SECONDS + 1
    kept = copy_of(browser, web)
    monkeypatch.setattr(sessions.time, "time", lambda: later)
    assert not is_in(kept)


def test_lost_data_revives_no_session(app, web, browser, redis_server):
    here, elsewhere = copy_of(browser, web), copy_of(browser, app.web())
    redis_server.call("SAVE")
    browser.post("/logout")
    redis_server.kill()
    redis_server.start()
    assert not is_in(here)
    redis_server.call("FLUSHALL")
    assert not is_in(elsewhere)


def test_an_outage_shows_its_page_and_ends_no_session(web, browser, redis_server):
    redis_server.stop()
    for answer in (browser.get("/"), visitor(web).post("/login", data={"token": TOKEN})):
        assert (answer.status_code, "is unreachable" in text_of("problem", answer)) == (503, True)
    assert "comes back by itself" in browser.get("/workers").text
    # A browser would not reconnect after any other status.
    assert browser.get("/api/tasks/a/stream", headers={"Last-Event-ID": "1"}).status_code == 200
    for options in [{"headers": BEARER}, {"auth": ("", TOKEN)}]:
        assert browser.get("/openapi.json", **options).status_code == 200
    [(name, value)] = browser.cookies.items()
    for forged in ("9" + value, value[:-1], "", "1.2.3.4"):
        assert not is_in(visitor(web, cookies={name: forged}))
    redis_server.start()
    assert is_in(browser)


def test_a_logout_in_an_outage_says_so_and_is_finished_later(app, web, browser, redis_server):
    here, elsewhere = copy_of(browser, web), copy_of(browser, app.web())
    redis_server.stop()
    answer = browser.post("/logout", follow_redirects=True)
    assert "did not confirm the end" in text_of("problem", answer)
    assert (is_in(browser), is_in(here), elsewhere.get("/").status_code) == (False, False, 503)
    redis_server.start()
    wait_until(lambda: not is_in(elsewhere))


@on_redis
def test_a_slow_check_holds_up_no_other_request(web, browser):
    begun, may_end = Event(), Event()
    web.state.memos.read = lambda name: begun.set() or may_end.wait(20)
    with browser, ThreadPoolExecutor(1) as pool:  # in the block, requests share an event loop
        slow = pool.submit(browser.get, "/workers")
        assert begun.wait(20) and browser.get("/healthz").status_code == 200
        may_end.set()
        assert slow.result().status_code == 200


@on_redis
def test_a_stream_ends_with_its_session(app, web, client, browser, monkeypatch):
    monkeypatch.setattr(streams, "_SESSION_CHECK_SECONDS", 0.02)
    path, checks, read = f"/api/tasks/{client.add_task('jobs').id}/stream", [], web.state.memos.read
    web.state.memos.read = lambda name: checks.append(name) or read(name)
    with ThreadPoolExecutor(1) as pool:
        stream = pool.submit(browser.get, path)
        wait_until(lambda: len(checks) > 2)
        copy_of(browser, app.web()).post("/logout")
        try:
            assert stream.result(20).status_code == 200
        finally:
            client.queue("jobs").purge()  # which would end it too
    assert browser.get(path).status_code == 401


@on_redis
@pytest.mark.parametrize("difference", ["port", "token", "prefix", "path"])
def test_two_dashboards_on_one_host_leave_each_other_alone(app, web, browser, difference):
    token = "another" if difference == "token" else TOKEN
    other_app = Conqueue(app.config, WEB_TOKEN=token)
    other_app.reconfigure(**{"PREFIX": "other"} if difference == "prefix" else {})
    other_web, address = other_app.web(), "http://ops.test" + ":81" * (difference == "port")
    if difference == "path":
        other_web, address = Starlette(routes=[Mount("/b", other_web)]), f"{address}/b"
    other = visitor(other_web, address)
    other.cookies = browser.cookies.jar
    log_in(other, token)

    browser.post("/do/test")
    assert text_of("notice", other.get("workers")) == ""
    assert text_of("notice", browser.get("workers")).startswith("Done.")
    other.post("logout")
    assert (is_in(browser), is_in(other)) == (True, False)
    log_in(other, token)
    browser.post("logout")
    assert (is_in(browser), is_in(other)) == (False, True)


@on_redis
def test_logins_on_many_ports_leave_few_cookies(web, browser):
    for port in range(8000, 8020):
        log_in(browser, headers={"Host": f"ops.test:{port}"})
    assert len(browser.cookies) == 12


@on_redis
def test_a_button_with_no_session_leads_to_the_login_and_back(app):
    browser = visitor(dashboard(app, pytest.fail))
    back = "/search?q=a%26b%20%C3%A9+c&status=failed"
    answer = browser.post("/do/test", data={"json": "x", "back": back}, follow_redirects=True)
    assert (answer.url.path, "nothing was done" in text_of("problem", answer)) == ("/login", True)
    assert (dict(browser.cookies), f'"{back.replace("&", "&amp;")}"' in answer.text) == ({}, True)
    assert browser.post("/login", data={"token": TOKEN, "next": back}).headers["location"] == back
    assert visitor(app.web(), Accept="*/*").post("/do/test").status_code == 401


@on_redis
def test_only_pages_are_sent_to_the_login_which_goes_back_only_to_our_own(web):
    stranger = visitor(web)
    assert stranger.get("/task?id=1").headers["location"] == "/login?next=%2Ftask%3Fid%3D1"
    assert stranger.get("/api/queues").status_code == 401
    assert stranger.post("/login", data={"token": "wrong"}).status_code == 401
    for after in ("//other.example", "https://other.example", "/\\other.example", "/\t/other", 1):
        answer = stranger.post("/login", json={"token": TOKEN, "next": after})
        assert answer.headers["location"] == "/"


@on_redis
def test_each_refusal_is_a_page(browser):
    large = {"once": "a", "say": "x" * 400_000}
    for status, words, answer in [
        (403, "another origin", browser.post("/do/test", headers={"Origin": "http://evil.test"})),
        (403, "another origin", browser.post("/logout", headers={"Sec-Fetch-Site": "cross-site"})),
        (413, "MAX_PAYLOAD_BYTES", browser.post("/do/test", data=large)),
        (413, "MAX_PAYLOAD_BYTES", browser.post("/do/test", content=iter([b"x" * 400_000]))),
        (413, "must be short", browser.post("/login", data=large)),
    ]:
        assert (answer.status_code, words in text_of("problem", answer)) == (status, True)


@on_redis
def test_behind_a_proxy_that_rewrites_host_only_the_logins_origin_may_post(web):
    def post(path, origin, **headers):
        return browser.post(path, headers={"Origin": origin, **headers}).status_code

    browser = log_in(visitor(web), headers={"Origin": "http://public.test"})
    for origin in ("http://evil.test", "http://public.test:81", "https://public.test", "null"):
        assert (post("/do/test", origin), post("/logout", origin)) == (403, 403)
    assert post("/do/test", "http://public.test", **{"Sec-Fetch-Site": "same-site"}) == 403
    assert post("/do/test", "http://told.test", **{"X-Forwarded-Host": "told.test"}) == 303
    assert (post("/do/test", "http://public.test"), is_in(browser)) == (303, True)
    assert (post("/logout", "http://public.test"), is_in(browser)) == (303, False)


@on_redis
@pytest.mark.parametrize(
    ("first", "last"),
    [(0x21, 0x7E), (0x410, 0x44F), (0x4E00, 0x9FFF), (0xAC00, 0xD7A3), (0x1F300, 0x1F5FF)],
    ids=["ASCII", "Cyrillic", "Chinese", "Korean", "emoji"],
)
def test_a_long_notice_arrives_whole_in_small_headers(web, browser, first, last):
    text = "".join(map(chr, random.Random(1).choices(range(first, last + 1), k=1000)))
    answer = browser.post("/do/test", data={"say": text})
    notice = notice_of(web, answer)
    assert (notice.text, notice.link_text, notice.link_path) == (text, "See it", "/task?id=a%2Fb")
    assert sum(len(name + value) + 4 for name, value in answer.headers.raw) < 3950


@on_redis
def test_a_notice_is_cut_to_fit_and_links_only_to_our_pages(web):
    def carried(text, link):
        request = Request({"type": "http", "app": web, "headers": []})
        cookie = go(request, "/", text, link=link).headers["set-cookie"]
        assert len(cookie) < 3500
        return read_notice(Request({**request.scope, "headers": [(b"cookie", cookie.encode())]}))

    rare = "".join(map(chr, random.Random(1).choices(range(0x20000, 0x2A6DF), k=5000)))
    cut = carried(rare, ("See", "//evil.test"))
    assert (cut.text[-1], rare.startswith(cut.text[:-1]), cut.link_path) == ("…", True, "/")
    assert carried("a\0\ud800", ("See", f"/search?q={rare}")) == Notice("a\ufffd?")
