"""Whether a browser's post comes from one of our own pages.

Over HTTPS, and to localhost, a browser says so itself in Sec-Fetch-Site. Elsewhere there is only
Origin, and a proxy may have rewritten the Host to which that should be equal. So a session also
trusts the origin from which its token was posted, since no other site knows the token.
"""

from collections.abc import Iterable

from starlette.requests import Request

from conqueue.web.requests import public_host
from conqueue.web.sessions import Session


def is_surely_foreign(request: Request) -> bool:
    if site := request.headers.get("sec-fetch-site"):
        return site not in ("same-origin", "none")
    return not request.headers.get("origin", "http://").startswith(("http://", "https://"))


def is_ours(request: Request, sessions: Iterable[Session]) -> bool:
    origin = request.headers.get("origin")
    if origin is None or "sec-fetch-site" in request.headers:
        return not is_surely_foreign(request)
    # A page cannot set X-Forwarded-Host on a request to another origin.
    hosts = (request.headers.get("host"), public_host(request))
    return origin.partition("://")[2] in hosts or any(one.began_at(origin) for one in sessions)


def is_hidden(request: Request) -> bool:
    """Whether a browser has followed a link here, and only a post would tell us its origin."""
    headers = request.headers
    is_browser = request.method == "GET" and "upgrade-insecure-requests" in headers
    return is_browser and "sec-fetch-site" not in headers
