"""WEB_TOKEN: whether a request has it, and signatures that only its holders can make."""

import base64
import hmac
import json
from contextlib import suppress

from starlette.requests import Request


class Token:
    def __init__(self, secret: str, prefix: str) -> None:
        self._secret, self._prefix = secret.encode(), prefix

    def matches(self, given: str | bytes) -> bool:
        given = given.encode(errors="replace") if isinstance(given, str) else given
        return hmac.compare_digest(given.strip(), self._secret)

    def is_sent_with(self, request: Request) -> bool:
        """As a Bearer token or a Basic password."""
        scheme, _, value = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "basic":
            with suppress(ValueError):
                return self.matches(base64.b64decode(value).partition(b":")[2])
        return scheme.lower() == "bearer" and self.matches(value)

    def sign(self, purpose: str, text: str) -> str:
        """It differs with the token and with PREFIX. Never show one to a stranger, who could
        then try tokens against it.
        """
        message = json.dumps([purpose, self._prefix, text]).encode()
        return hmac.new(self._secret, message, "sha256").hexdigest()[:32]

    def seal(self, purpose: str, text: str) -> str:
        return f"{text}.{self.sign(purpose, text)}"

    def unseal(self, purpose: str, sealed: str) -> str | None:
        """None unless `seal` made it."""
        text = sealed.rpartition(".")[0]
        is_ours = sealed.isascii() and hmac.compare_digest(sealed, self.seal(purpose, text))
        return text if is_ours else None
