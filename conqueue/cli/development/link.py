"""The token in the login link that `conqueue dev` prints.

It is not the app's WEB_TOKEN, which may be the one in production and so is never printed. The
dashboard takes both.
"""

import hmac
import secrets
from typing import TYPE_CHECKING
from urllib.parse import urlencode

from conqueue.cli.development.folder import FOLDER

if TYPE_CHECKING:
    from starlette.types import ASGIApp, Receive, Scope, Send

TOKEN_VARIABLE = "CONQUEUE_DEV_TOKEN"


def link_token() -> str:
    """The same in every run, so that an earlier link still works."""
    path = FOLDER / "token"
    path.touch(mode=0o600)
    token = path.read_text().strip() or secrets.token_urlsafe(24)
    path.write_text(token)
    return token


def also_accepting(alias: str, web: "ASGIApp", token: str) -> "ASGIApp":
    """`web` sees its own `token` where a login link or a Bearer header has `alias`."""

    def swap(given: bytes, old: str, new: str) -> bytes:
        return new.encode() if hmac.compare_digest(given, old.encode()) else given

    async def translate(scope: "Scope", receive: "Receive", send: "Send") -> None:
        if scope["type"] == "http":
            if scope["path"] == "/login":
                query = scope["query_string"]
                scope["query_string"] = swap(query, f"token={alias}", urlencode({"token": token}))
            bearers = f"Bearer {alias}", f"Bearer {token}"
            scope["headers"] = [
                (name, swap(value, *bearers) if name == b"authorization" else value)
                for name, value in scope["headers"]
            ]
        await web(scope, receive, send)

    return translate
