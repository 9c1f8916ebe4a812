"""One POST, within the allowed hosts and the limits on time and size."""

import asyncio
import base64
from collections import defaultdict
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any
from urllib.parse import quote, urlencode

from conqueue.http.causes import cause_of
from conqueue.lib import codec
from conqueue.lib.exceptions import GiveUp
from conqueue.lib.http_tasks import HttpSettings, is_allowed
from conqueue.lib.importing import needs_extra

with needs_extra("http"):
    import httpx
    from standardwebhooks import Webhook

_MAX_REDIRECTS = 5

Origin = tuple[bytes, bytes, int | None]


@dataclass(frozen=True)
class Answer:
    status: int
    headers: Mapping[str, str]
    content: bytes

    def as_fields(self) -> dict[str, Any]:
        """A body that is not UTF-8 travels as base64, since no form or JSON could carry it."""
        try:
            body, encoding = self.content.decode(), "utf-8"
        except UnicodeDecodeError:
            body, encoding = base64.b64encode(self.content).decode(), "base64"
        return {
            "status": self.status,
            "headers": self.headers,
            "body": body,
            "body_encoding": encoding,
        }


class Sender:
    """For one event loop. It uses bare transports, which keep no cookies between tasks."""

    def __init__(self, settings: HttpSettings, *, max_idle: int) -> None:
        self._max_idle = max_idle
        self._settings = settings
        self._tls = httpx.create_ssl_context()
        self._signer = Webhook(settings.signing_key) if settings.signing_key else None
        # A transport for each connection: a shared pool searches all of its own for each request.
        self._idle: dict[Origin, list[httpx.AsyncHTTPTransport]] = defaultdict(list)
        self._idle_count = 0

    def check(self, url: str | httpx.URL) -> httpx.URL:
        """Judges the URL as the library that connects has parsed it."""
        try:
            url = httpx.URL(url)
        except httpx.InvalidURL as error:
            raise GiveUp(f"The URL cannot be used: {error}") from None
        host, port = url.raw_host.decode(), url.port or (443 if url.scheme == "https" else 80)
        if url.scheme not in ("http", "https"):
            raise GiveUp(f"The URL's scheme is {url.scheme!r}, not http or https.")
        if not is_allowed(self._settings.allowed_hosts, host, port):
            raise GiveUp(f"{host}:{port} is not in HTTP_ALLOWED_HOSTS.")
        return url

    async def post(
        self, url: str, fields: Mapping[str, Any], *, as_form: bool, task_id: str
    ) -> Answer:
        try:
            async with asyncio.timeout(self._settings.timeout):
                return await self._follow(self.check(url), *_encode(fields, as_form), task_id)
        except TimeoutError:
            limit = self._settings.timeout
            raise TimeoutError(f"The request took over {limit:g} s (HTTP_TIMEOUT).") from None

    async def _follow(self, url: httpx.URL, content_type: str, body: bytes, task_id: str) -> Answer:
        method = "POST"
        for _ in range(_MAX_REDIRECTS + 1):
            headers = self._headers(url, body, task_id) | (
                {"Content-Type": content_type} if body else {}
            )
            request = httpx.Request(method, url, headers=headers, content=body)
            try:
                answer = await self._exchange(request)
            except (httpx.TransportError, OSError) as error:  # httpx lets some TLS errors through
                raise ConnectionError(f"{url.host}: {cause_of(error)}") from None
            if answer.status not in (301, 302, 303, 307, 308) or "location" not in answer.headers:
                return answer
            # It may mean that the work is done, or lead to a login page whose 200 would say so.
            if answer.status == 302 and method == "POST":
                return answer
            try:
                url = self.check(url.join(answer.headers["location"]))
            except (GiveUp, httpx.InvalidURL, ValueError) as refusal:
                raise GiveUp(f"A redirect was not followed: {refusal}") from None
            # A browser drops the body at a 301 too, but an address that has moved has done no work.
            if answer.status == 303:
                method, body = "GET", b""
        raise GiveUp(f"There were over {_MAX_REDIRECTS} redirects.")

    def _headers(self, url: httpx.URL, body: bytes, task_id: str) -> dict[str, str]:
        # With no compression, the limit on size is one on memory too.
        headers = {"User-Agent": "conqueue", "Accept": "*/*", "Accept-Encoding": "identity"}
        if url.userinfo:
            login = base64.b64encode(f"{url.username}:{url.password}".encode()).decode()
            headers["Authorization"] = f"Basic {login}"
        # Dots separate the parts of what is signed, so Standard Webhooks allows none in an id.
        headers["webhook-id"] = message_id = quote(task_id, safe="").replace(".", "%2E")
        if self._signer:
            now = datetime.now(UTC)
            headers["webhook-timestamp"] = str(int(now.timestamp()))
            headers["webhook-signature"] = self._signer.sign(message_id, now, body.decode())
        return headers

    async def _exchange(self, request: httpx.Request) -> Answer:
        limit, content = self._settings.max_answer_bytes, bytearray()
        async with self._transport(request.url) as transport:
            response = await transport.handle_async_request(request)
            async for chunk in response.aiter_raw():
                content += chunk
                if len(content) > limit:
                    raise GiveUp(f"The answer is over {limit:,} bytes (HTTP_MAX_ANSWER_BYTES).")
        return Answer(response.status_code, dict(response.headers), bytes(content))

    @asynccontextmanager
    async def _transport(self, url: httpx.URL) -> AsyncIterator[httpx.AsyncHTTPTransport]:
        origin = (url.raw_scheme, url.raw_host, url.port)
        transport = self._take_idle(origin) or httpx.AsyncHTTPTransport(verify=self._tls)
        try:
            yield transport
        except BaseException:
            await transport.aclose()
            raise
        self._idle[origin].append(transport)
        self._idle_count += 1
        if self._idle_count > self._max_idle and (
            oldest := self._take_idle(next(iter(self._idle)))
        ):
            await oldest.aclose()

    def _take_idle(self, origin: Origin) -> httpx.AsyncHTTPTransport | None:
        if origin not in self._idle:
            return None
        transport = self._idle[origin].pop()
        self._idle_count -= 1
        if not self._idle[origin]:
            del self._idle[origin]
        return transport


def _encode(fields: Mapping[str, Any], as_form: bool) -> tuple[str, bytes]:
    if not as_form:
        return "application/json", codec.dump(fields)
    flat = {
        k: v if isinstance(v, str) else "" if v is None else codec.dump(v)
        for k, v in fields.items()
    }
    return "application/x-www-form-urlencoded", urlencode(flat).encode()
