"""A request that gets no answer says why."""

import asyncio
import errno
import socket
import ssl
import struct
import threading
from contextlib import ExitStack, suppress

import pytest
import trustme

from conqueue import Conqueue
from conqueue.http.sending import Sender

HALF_AN_ANSWER = b"HTTP/1.1 200 OK\r\nContent-Length: 100\r\n\r\nhalf"


@pytest.fixture
def serve():
    """Gives the address of a server that reads once, replies with these bytes, and hangs up."""

    def start(reply=b"", *, reset=False, tls=None, in_the_clear=b""):
        def answer():
            with suppress(OSError), listener.accept()[0] as plain:
                peer = tls.wrap_socket(plain.dup(), server_side=True) if tls else plain.dup()
                with peer:
                    received = b""
                    while not (received.endswith(b"{}") or received.startswith(b"\x16")):
                        received += peer.recv(65536) or b"{}"
                    peer.sendall(reply)
                    plain.sendall(in_the_clear)
                if reset:
                    plain.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))

        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        threading.Thread(target=answer, daemon=True).start()
        return f"127.0.0.1:{listener.getsockname()[1]}"

    with ExitStack() as stack:
        yield start


@pytest.fixture
def closed_port():
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]


@pytest.fixture
def authority():
    return trustme.CA()


@pytest.fixture
def tls(authority):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    return context


@pytest.fixture
def unknown_names(monkeypatch):
    def look_up(*arguments, **options):
        raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")

    monkeypatch.setattr(socket, "getaddrinfo", look_up)


def failure_of(url):
    app = Conqueue()
    app.reconfigure(HTTP_ALLOWED_HOSTS=["127.0.0.1", "gone.invalid"])
    with pytest.raises(ConnectionError) as raised:
        asyncio.run(Sender(app.settings.http, max_idle=0).post(url, {}, as_form=False, task_id="t"))
    return str(raised.value)


@pytest.mark.parametrize(
    ("scheme", "reply", "reset", "cause"),
    [
        ("http", b"", True, "the connection was reset"),
        ("http", HALF_AN_ANSWER, True, "the connection was reset"),
        ("https", b"", True, "the connection was reset"),
        ("http", b"", False, "the connection was closed early"),
        ("http", b"HTTP/1.1 200 OK\r\nCont", False, "the connection was closed early"),
        ("http", HALF_AN_ANSWER, False, "the connection was closed early"),
        ("https", b"", False, "the connection was closed early"),
        ("http", b"-ERR unknown command\r\n\r\n", False, "the answer is not valid HTTP"),
        ("https", HALF_AN_ANSWER, False, "TLS failed"),
    ],
)
def test_a_server_that_misbehaves(serve, scheme, reply, reset, cause):
    assert failure_of(f"{scheme}://{serve(reply, reset=reset)}").startswith(f"127.0.0.1: {cause}")


def test_a_refused_connection(closed_port):
    failure = failure_of(f"http://me:secret@127.0.0.1:{closed_port}")
    assert failure == "127.0.0.1: the connection was refused"


def test_an_untrusted_certificate(serve, tls):
    failure = failure_of(f"https://{serve(tls=tls)}")
    assert "TLS failed" in failure and "CERTIFICATE_VERIFY_FAILED" in failure


def test_tls_that_breaks_after_the_handshake(serve, tls, authority, tmp_path, monkeypatch):
    authority.cert_pem.write_to_path(tmp_path / "authority.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "authority.pem"))
    failure = failure_of(f"https://{serve(tls=tls, in_the_clear=HALF_AN_ANSWER)}")
    assert "TLS failed" in failure and "CERTIFICATE" not in failure


def test_an_unknown_name_is_named_also_after_a_redirect(serve, unknown_names):
    redirect = b"HTTP/1.1 307 Moved\r\nLocation: http://gone.invalid/\r\nContent-Length: 0\r\n\r\n"
    for url in ("http://gone.invalid", f"http://{serve(redirect)}"):
        assert failure_of(url).startswith("gone.invalid: the DNS look-up failed")


def test_any_other_error_of_the_system(closed_port, monkeypatch):
    def connect(*arguments):
        raise OSError(errno.ENETUNREACH, "")

    monkeypatch.setattr(socket.socket, "connect", connect)
    assert "unreachable" in failure_of(f"http://127.0.0.1:{closed_port}")
