"""Says why a request failed. httpx's own message is often empty, or the same for every cause."""

import os
import socket
import ssl
from collections.abc import Iterator

_CLOSED_EARLY = "the connection was closed early, before the answer was complete"
# h11 and httpcore have one class for an answer that is cut short and one that is malformed.
_WORDS_FOR_CLOSED = ("disconnected", "closed connection", "ConnectionClosed")


def cause_of(error: BaseException) -> str:
    """Never empty. A host with several addresses may have several causes."""
    named = [cause for cause in map(_named_cause, _chain(error)) if cause]
    if named:
        return "; ".join(dict.fromkeys(named))
    if any(words in str(error) for words in _WORDS_FOR_CLOSED):
        return f"{_CLOSED_EARLY} ({error})"
    if type(error).__name__ == "RemoteProtocolError":
        return f"the answer is not valid HTTP ({error!s:.200})"
    return next(filter(None, map(str, _chain(error))), type(error).__name__)


def _named_cause(error: BaseException) -> str | None:
    match error:
        case socket.gaierror():
            return f"the DNS look-up failed ({error.strerror})"
        case ssl.SSLWantReadError() | ssl.SSLWantWriteError():
            return None  # only what TLS was doing when something else failed
        case ssl.SSLEOFError() | ssl.SSLSyscallError() | ssl.SSLZeroReturnError():
            return "the connection was closed early, in the middle of TLS"
        case ssl.SSLError():
            return f"TLS failed ({error})"
        case ConnectionRefusedError():
            return "the connection was refused"
        case ConnectionResetError():
            return "the connection was reset"
        case BrokenPipeError():
            return _CLOSED_EARLY
        case OSError(errno=int(number)):
            return f"the connection failed ({os.strerror(number)})"
    return None


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        for member in error.exceptions if isinstance(error, BaseExceptionGroup) else ():
            yield from _chain(member)
        # httpcore raises `from None`, which leaves the cause only as the context.
        error = error.__cause__ or error.__context__
