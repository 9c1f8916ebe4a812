"""Keeps every Python process of a page's examples away from servers that are not the test's own."""

import sys

LOOPBACK = {"localhost", "127.0.0.1", "::1"}
DEFAULT_REDIS_PORT = 6379


def refuse_other_servers(event, arguments):
    if event == "socket.getaddrinfo":
        host, port = arguments[:2]
        if (host and host not in LOOPBACK) or str(port) == str(DEFAULT_REDIS_PORT):
            raise RuntimeError(f"An example tried to reach {host}:{port}; use the test's servers.")


sys.addaudithook(refuse_other_servers)
