"""A session is the time from a browser's login to its logout.

Its cookie is signed, so a stranger never costs a call to the store. It counts only while the store
has a memo for it, so a store that loses its data ends sessions and revives none.
"""

import hashlib
import re
import secrets
import threading
import time
from collections.abc import Iterable
from typing import NamedTuple

from starlette.requests import Request
from starlette.responses import Response

from conqueue.web.cookies import cookie_name, cookie_stem, set_cookie
from conqueue.web.memos import Memos
from conqueue.web.tokens import Token

SESSION_SECONDS = 7 * 86400
_LIVE = "live"
_LOGGED_OUT = "none"
_LOGIN_NAME = re.compile(r"conqueue_login_[0-9a-f_]+")
_MAX_COOKIES = 12


class Session(NamedTuple):
    expires: int
    id: str
    origin: str  # a digest of the Origin from which the token was posted, if any

    @property
    def memo(self) -> str:
        return f"session:{self.id}"

    def began_at(self, origin: str) -> bool:
        return self.origin == _digest(origin)


class Sessions:
    """`begin`, `first_live` and `end` wait for the store."""

    def __init__(self, token: Token, memos: Memos) -> None:
        self._token, self._memos = token, memos
        self._lock = threading.Lock()
        # Those that this process ended, in case the store is away or goes back to a snapshot.
        self._ended: set[Session] = set()

    def offered_by(self, request: Request) -> list[Session]:
        """Those that its cookies name, which may have ended.

        With no cookie for this port, another port's will do: it may be a process of the same
        dashboard. If it is not, our store does not know its session.
        """
        cookies, stem = request.cookies, cookie_stem(request, "login")
        own = cookie_name(request, "login")
        names = [own] if own in cookies else [name for name in cookies if name.startswith(stem)]
        found = (self._read(cookies[name]) for name in names[:_MAX_COOKIES])
        return [one for one in found if one and self._may_live(one)]

    def first_live(self, offered: Iterable[Session]) -> Session | None:
        live = (one for one in offered if self._may_live(one) and self._memos.read(one.memo))
        return next(live, None)

    def begin(self, request: Request, response: Response) -> None:
        origin, name = request.headers.get("origin"), cookie_name(request, "login")
        expires = int(time.time()) + SESSION_SECONDS
        session = Session(expires, secrets.token_hex(16), _digest(origin) if origin else "")
        self._memos.swap(session.memo, None, _LIVE, SESSION_SECONDS)
        if replaced := self._read(request.cookies.get(name, "")):
            self._end(replaced)  # no logout could reach it any more
        sealed = self._token.seal("login", ".".join(map(str, session)))
        set_cookie(request, response, name, sealed, SESSION_SECONDS)
        for old in _surplus_cookies(request):
            if old != name:
                set_cookie(request, response, old, "", 0)

    def end(self, offered: Iterable[Session]) -> bool:
        """False if the store is away. Other processes then learn of it once that is back."""
        answers = [self._end(one) for one in offered]
        return all(answers)

    def forget(self, request: Request, response: Response) -> None:
        """Take the cookie away. Where another port's could stand in for it, leave a blank."""
        own, stem = cookie_name(request, "login"), cookie_stem(request, "login")
        has_others = any(name != own and name.startswith(stem) for name in request.cookies)
        if has_others or own in request.cookies:
            set_cookie(request, response, own, _LOGGED_OUT, SESSION_SECONDS if has_others else 0)

    def _end(self, session: Session) -> bool:
        with self._lock:
            self._ended = {one for one in self._ended if one.expires > time.time()} | {session}
        return self._memos.insist(session.memo, _LIVE, None, 0)

    def _may_live(self, session: Session) -> bool:
        return session.expires > time.time() and session not in self._ended

    def _read(self, cookie: str) -> Session | None:
        if not (text := self._token.unseal("login", cookie)):
            return None
        expires, session_id, origin = text.split(".")
        return Session(int(expires), session_id, origin)


def _surplus_cookies(request: Request) -> list[str]:
    """Each run with a token of its own leaves one, and too many would break a host's requests."""
    names = [name for name in request.cookies if _LOGIN_NAME.fullmatch(name)]
    # A cookie begins with when it expires.
    return sorted(names, key=request.cookies.__getitem__, reverse=True)[_MAX_COOKIES - 1 :]


def _digest(origin: str) -> str:
    return hashlib.sha256(origin.encode()).hexdigest()[:32]
