"""Finds the cause when a new connection fails with an error that says little."""

from contextlib import suppress
from typing import Any

import redis

from conqueue.store.errors import Diagnosed
from conqueue.store.topology import Node, Topology

_LISTEN_SECONDS = 0.2
_HUNG_UP = ("Broken pipe", "reset by peer", "closed by server")


def diagnose(error: redis.RedisError, topology: Topology, node: Node | None) -> redis.RedisError:
    """A better error, or the same."""
    text, uses_tls = str(error), topology.options(0).get("ssl")
    if uses_tls and "No such file" in text:
        return Diagnosed("needs a file that is missing. Check ssl_ca_certs and ssl_certfile.")
    if uses_tls and "Timeout connecting" in text:
        return Diagnosed(
            "is unreachable, or did not answer the TLS handshake. If it has no TLS, use redis://."
        )
    if not any(sign in text for sign in _HUNG_UP) or topology.in_process:
        return error
    if "max number of clients" in (greeting := _greeting(topology, node or topology.first_node)):
        return redis.ConnectionError(greeting)
    return Diagnosed(
        f"closed a new connection ({text.rstrip('.')}). It may be stopping or at its maxclients"
        + ("." if uses_tls else ", or it may need TLS, as in rediss://.")
    )


def _greeting(topology: Topology, node: Node) -> str:
    """Redis says why it turns a client away, but one that writes first may never hear it."""
    connection: Any = topology.connection(node, _LISTEN_SECONDS)
    with suppress(OSError, redis.RedisError), connection._connect() as socket:
        return str(socket.recv(200).decode(errors="replace"))
    return ""
