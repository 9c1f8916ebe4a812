"""Logging a browser in and out."""

from fastapi import APIRouter, Request, Response

from conqueue.web.cookies import go, set_cookie
from conqueue.web.guard import COOKIE, LOGIN_SECONDS
from conqueue.web.injected import Fields
from conqueue.web.rendering import render

router = APIRouter(include_in_schema=False)


@router.api_route("/login", methods=["GET", "POST"])
def log_in(request: Request, fields: Fields) -> Response:
    given, after = fields.get("token"), fields.get("next", "/")
    if given is None or not request.app.state.token.matches(str(given)):
        return render(
            request, "login", 200 if given is None else 401, next=after, wrong=given is not None
        )
    response = go(request, after)
    set_cookie(request, response, COOKIE, request.app.state.token.make_cookie(), LOGIN_SECONDS)
    return response


@router.post("/logout")
def log_out(request: Request) -> Response:
    response = go(request, "/login")
    set_cookie(request, response, COOKIE, "", 0)
    return response
