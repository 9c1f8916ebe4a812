"""What the tests of sessions and forms share. They bring forms of their own."""

import html
import re
from types import SimpleNamespace

from fastapi import APIRouter, Request
from fastapi.testclient import TestClient

from conqueue.store.redis.connection.link import Link
from conqueue.web.cookies import go, read_notice
from conqueue.web.injected import Fields
from conqueue.web.once import OnceRoute, in_one_step
from tests.web.conftest import TOKEN

PAGE = {"Accept": "text/html"}
BEARER = {"Authorization": f"Bearer {TOKEN}"}


def dashboard(app, act=None):
    """As a new process would have it. Its test forms call `act(fields)`, which gives the notice."""
    web, router = app.web(), APIRouter(route_class=OnceRoute)

    @router.post("/do/test")
    def several_steps(request: Request, fields: Fields):
        return go(request, fields.get("back"), act(fields), link=("See it", "/task?id=a%2Fb"))

    @router.post("/do/test-one-step")
    @in_one_step
    def one_step(request: Request, fields: Fields):
        return several_steps(request, fields)

    web.include_router(router)
    return web


def be_impatient(monkeypatch, **more):
    """Have calls to a Redis that is away give up sooner."""
    for name, seconds in {"patience": 0.1, **more}.items():
        monkeypatch.setitem(Link.__init__.__kwdefaults__, name, seconds)


def visitor(web, address="http://ops.test", *, cookies=None, **headers):
    visitor = TestClient(web, address, follow_redirects=False, headers=PAGE | headers)
    visitor.cookies = cookies or {}
    return visitor


def log_in(visitor, token=TOKEN, **options):
    assert visitor.post("login", data={"token": token}, **options).status_code == 303
    return visitor


def is_in(visitor):
    answer = visitor.get("workers")
    assert answer.status_code == 200 or "/login?" in answer.headers["location"]
    return answer.status_code == 200


def text_of(element_id, answer):
    found = re.search(rf'<(\w+)[^>]* id="{element_id}"[^>]*>(.*?)</\1>', answer.text, re.DOTALL)
    return html.unescape(re.sub("<[^>]*>", "", found[2])).strip() if found else None


def notice_of(web, answer):
    """What the next page would be given."""
    cookies = dict(answer.cookies)
    headers = {"host": answer.request.headers["host"]}
    return read_notice(SimpleNamespace(app=web, cookies=cookies, headers=headers, scope={}))
