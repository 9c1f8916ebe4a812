"""Logging a browser in and out."""

from typing import Literal
from urllib.parse import urlencode

from fastapi import APIRouter, Request, Response

from conqueue import StoreError
from conqueue.web import origins
from conqueue.web.cookies import go, own_page
from conqueue.web.injected import Fields
from conqueue.web.rendering import render
from conqueue.web.sessions import Sessions

router = APIRouter(include_in_schema=False)

_REASONS = {
    "ended": "Your session had ended, so nothing was done. Log in, and press the button again.",
    "unconfirmed": (
        "This browser is logged out, but the store did not confirm the end of its session. This "
        "server will end it when the store is back. If the server stops before that, a copy of "
        "the cookie would work again: change WEB_TOKEN to be sure."
    ),
}


@router.api_route("/login", methods=["GET", "POST"])
def log_in(request: Request, fields: Fields) -> Response:
    given, after = fields.get("token"), own_page(fields.get("next"))

    def show_form(status: int, problem: str = "", token: str = "") -> Response:
        return render(request, "login", status, next=after, problem=problem, token=token)

    if given is None:
        return show_form(200, _REASONS.get(str(fields.get("why")), ""))
    if not request.app.state.token.matches(str(given)):
        return show_form(401, "That is not the token.")
    if origins.is_hidden(request):
        return show_form(200, token=given)  # it posts itself
    response = go(request, after)
    try:
        request.app.state.sessions.begin(request, response)
    except StoreError as error:
        return show_form(503, f"The token is right, but a login needs the store. {error}")
    return response


@router.post("/logout")
def log_out(request: Request) -> Response:
    sessions: Sessions = request.app.state.sessions
    offered = sessions.offered_by(request)
    response = go_to_login(request, why=None if sessions.end(offered) else "unconfirmed")
    sessions.forget(request, response)
    return response


def go_to_login(
    request: Request, after: str = "", *, why: Literal["ended", "unconfirmed"] | None = None
) -> Response:
    """The reason is in the query, since a stranger is never sent a cookie."""
    query = urlencode({name: value for name, value in [("next", after), ("why", why)] if value})
    return go(request, f"/login?{query}" if query else "/login")
