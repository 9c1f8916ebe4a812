"""Short texts that all of a fleet's dashboards share."""

from conqueue.store.redis.connection.pool import Links


def read(links: Links, name: str) -> str | None:
    raise NotImplementedError


def swap(links: Links, name: str, old: str | None, new: str | None, ttl_ms: int) -> bool:
    raise NotImplementedError
