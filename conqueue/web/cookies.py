"""The dashboard's cookies, and the redirect that carries a notice to the next page."""

import re
from urllib.parse import quote, unquote

from fastapi import Request, Response
from fastapi.responses import RedirectResponse

from conqueue.web.requests import root

NOTICE_COOKIE = "conqueue_notice"


def go(request: Request, path: object, notice: str = "") -> Response:
    """Only to one of our own pages, whatever a form or link says."""
    ours = isinstance(path, str) and re.fullmatch(r"/[a-z]*(\?[!-~]*)?", path)
    response = RedirectResponse(root(request) + (str(path) if ours else "/"), 303)
    if notice:
        set_cookie(request, response, NOTICE_COOKIE, quote(notice[:300], safe=""), 30)
    return response


def set_cookie(request: Request, response: Response, name: str, value: str, seconds: int) -> None:
    secure = "https" in (request.url.scheme, request.headers.get("x-forwarded-proto"))
    response.set_cookie(
        name, value, seconds, path=root(request) or "/", secure=secure, httponly=True
    )


def read_notice(request: Request) -> str:
    """A page's own refresh must not use up the notice that is meant for the next page."""
    return "" if "x-refresh" in request.headers else unquote(request.cookies.get(NOTICE_COOKIE, ""))


def drop_notice(request: Request, response: Response) -> None:
    response.delete_cookie(NOTICE_COOKIE, path=root(request) or "/")
