"""What every request passes first: the token, its origin, and the size of its body."""

import base64
import hmac
import time
from contextlib import suppress
from urllib.parse import urlencode, urlsplit

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from conqueue.web.requests import error_response, own_address, own_path, root, wants_page

COOKIE = "conqueue_login"
LOGIN_SECONDS = 7 * 86400
_OPEN_PATHS = ("/healthz", "/login")
_HEADERS = [
    (
        b"content-security-policy",
        b"default-src 'self'; img-src 'self' data:; frame-ancestors 'none'; base-uri 'none'; "
        b"form-action 'self'",
    ),
    (b"x-content-type-options", b"nosniff"),
    (b"referrer-policy", b"same-origin"),
    (b"cache-control", b"no-store"),
]


class Token:
    def __init__(self, secret: str) -> None:
        self._secret = secret.encode()

    def matches(self, given: str | bytes) -> bool:
        given = given.encode(errors="replace") if isinstance(given, str) else given
        return hmac.compare_digest(given.strip(), self._secret)

    def make_cookie(self, expires: int | None = None) -> str:
        """Cookies reach every port of a host, so this is not the token itself."""
        expires = expires or int(time.time()) + LOGIN_SECONDS
        return f"{expires}.{hmac.new(self._secret, b'login %d' % expires, 'sha256').hexdigest()}"

    def admits(self, request: Request) -> bool:
        scheme, _, value = request.headers.get("authorization", "").partition(" ")
        with suppress(ValueError):
            if scheme.lower() == "bearer" and self.matches(value):
                return True
            if scheme.lower() == "basic" and self.matches(
                base64.b64decode(value).partition(b":")[2]
            ):
                return True
        with suppress(ValueError, TypeError):
            cookie = request.cookies.get(COOKIE, "")
            expires = int(cookie.partition(".")[0])
            return expires > time.time() and hmac.compare_digest(cookie, self.make_cookie(expires))
        return False


class Guard:
    def __init__(self, app: ASGIApp, token: Token, max_body_bytes: int) -> None:
        self._app = app
        self._token = token
        self._max_body_bytes = max_body_bytes

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        size = 0

        async def receive_within_limit() -> Message:
            nonlocal size
            message = await receive()
            size += len(message.get("body", b""))
            if size > self._max_body_bytes:
                raise HTTPException(413, self._too_large)
            return message

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message.get("headers", ()), *_HEADERS]
            await send(message)

        app = self._refusal(Request(scope)) or self._app
        return await app(scope, receive_within_limit, send_with_headers)

    @property
    def _too_large(self) -> str:
        return f"The body is over {self._max_body_bytes:,} bytes; see MAX_PAYLOAD_BYTES."

    def _refusal(self, request: Request) -> Response | None:
        path = own_path(request)
        if request.method not in ("GET", "HEAD") and _is_cross_origin(request):
            return error_response(403, "A change from another origin is refused.")
        # The login page needs its style.
        is_open = path in _OPEN_PATHS or path.startswith("/static/")
        if not is_open and not self._token.admits(request):
            if request.method == "GET" and wants_page(request):
                return RedirectResponse(
                    f"{root(request)}/login?{urlencode({'next': own_address(request)})}", 303
                )
            message = "Send WEB_TOKEN as a Bearer token or a Basic password."
            return error_response(401, message, {"WWW-Authenticate": _challenge(request)})
        length = request.headers.get("content-length", "")
        if is_open and ("transfer-encoding" in request.headers or len(length) > 4):
            return error_response(413, "A login's body must be short, with a Content-Length.")
        if length.isdecimal() and int(length) > self._max_body_bytes:
            return error_response(413, self._too_large)
        return None


def _challenge(request: Request) -> str:
    # Some HTTP libraries send a password only when asked for one. A browser would show a dialog.
    return "Bearer" if "sec-fetch-site" in request.headers else 'Basic realm="conqueue"'


def _is_cross_origin(request: Request) -> bool:
    if site := request.headers.get("sec-fetch-site"):
        return site not in ("same-origin", "none")
    origin = request.headers.get("origin")
    with suppress(ValueError):
        return origin is not None and urlsplit(origin).netloc != request.headers.get("host")
    return True
