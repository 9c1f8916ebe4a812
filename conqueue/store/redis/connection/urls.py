"""Reads a Redis URL, or REDIS_SERVER_INFO. No error here quotes a password."""

import re
from typing import Any
from urllib.parse import unquote, urlsplit

import redis
from redis.connection import parse_url

from conqueue.lib.exceptions import ConfigError
from conqueue.lib.settings import Settings
from conqueue.store.redis.connection.cluster import Cluster
from conqueue.store.redis.connection.sentinel import Sentinel
from conqueue.store.redis.connection.topology import Node, Topology

_FORMS = {
    "": "[user:password@]host:port/db",
    "sentinel": "[user:password@]host:port[,host:port...]/MASTER[/db]",
    "cluster": "[user:password@]host:port[,host:port...]",
}
_SCHEME = re.compile(r"(rediss?)(?:\+(sentinel|cluster))?|unix|memory")


def find_topology(settings: Settings) -> Topology:
    """Raises ConfigError if the address or an option is wrong."""
    url = settings.store if isinstance(settings.store, str) else None
    try:
        topology = (
            Topology(settings, settings.redis_server_info) if url is None else _read(settings, url)
        )
        topology.connection(("localhost", 0), 1)
    except ConfigError:
        raise
    except (TypeError, ValueError, redis.RedisError) as error:
        name = settings.store_setting
        raise ConfigError(f"{name} has an option that redis-py refuses: {error}") from None
    return topology


def _read(settings: Settings, url: str) -> Topology:
    name, (scheme, separator, rest) = settings.store_setting, url.partition("://")
    found = _SCHEME.fullmatch(scheme := scheme.lower())
    if not separator or not found:
        named = separator and re.fullmatch(r"[a-z+.-]{1,30}", scheme)
        raise ConfigError(
            f"{name} has {f'the unknown scheme {scheme!r}' if named else 'no scheme'}; start it "
            "with redis://, redis+sentinel://, redis+cluster://, their rediss forms, or unix://. "
            "For a file, set STORE to sqlite:///tasks.db."
        )
    if scheme == "memory":
        from conqueue.store.redis.connection.memory import Memory

        return Memory(settings, rest)
    try:
        if scheme == "unix":
            options = _options(f"unix://{rest}")
            options["unix_socket_path"] = options.pop("path")
            return Topology(settings, options)
        return _read_hosts(settings, found[1], found[2] or "", rest)
    except ConfigError:
        raise
    except (ValueError, KeyError):
        # The parser's own message can quote a piece of the password.
        form = "/path/to/socket" if scheme == "unix" else _FORMS[found[2] or ""]
        raise ConfigError(
            f"{name} cannot be read; write it as {scheme}://{form}, "
            "with any of /?#@[] in the password percent-encoded."
        ) from None


def _read_hosts(settings: Settings, scheme: str, kind: str, rest: str) -> Topology:
    location, path, query = _split(rest)
    login, _, hosts = location.rpartition("@")
    nodes = [_node(host, 26379 if kind == "sentinel" else 6379) for host in hosts.split(",")]
    master = path.pop(0) if kind == "sentinel" and path else ""
    if len(path) > 1 or (kind == "sentinel" and not master) or (not kind and len(nodes) > 1):
        raise ValueError
    options = _options(f"{scheme}://{login}@?{query}")
    if path:
        options["db"] = int(path[0])  # redis-py would take anything else as database 0
    if scheme == "rediss":
        options["ssl"] = True
    if kind == "sentinel":
        return Sentinel(settings, options, nodes, master)
    if kind == "cluster":
        return Cluster(settings, options, nodes)
    return Topology(settings, {**options, "host": nodes[0][0], "port": nodes[0][1]})


def _split(rest: str) -> tuple[str, list[str], str]:
    rest, _, query = rest.partition("?")
    location, _, path = rest.partition("/")
    if "#" in rest or "@" in path:
        raise ValueError
    return location, [unquote(part) for part in path.split("/") if part], query


def _node(text: str, usual_port: int) -> Node:
    parts = urlsplit(f"//{text.strip()}")
    if parts.port == 0:
        raise ValueError
    return parts.hostname or "localhost", parts.port or usual_port


def _options(url: str) -> dict[str, Any]:
    options: dict[str, Any] = parse_url(url)  # type: ignore[no-untyped-call]
    options.pop("connection_class", None)
    return options
