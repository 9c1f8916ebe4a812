"""Sends a browser on after a form, with any cookies that it needs."""

import re
from urllib.parse import quote

from fastapi import Request, Response
from fastapi.responses import RedirectResponse

from conqueue.web.rendering import NOTICE_COOKIE
from conqueue.web.requests import root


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
