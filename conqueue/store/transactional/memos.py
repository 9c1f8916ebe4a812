"""Short texts that all of a fleet's dashboards share."""

from conqueue.store.transactional.work import Work


def read(work: Work, name: str) -> str | None:
    raise NotImplementedError


def swap(work: Work, name: str, old: str | None, new: str | None, ttl_ms: int) -> bool:
    raise NotImplementedError
