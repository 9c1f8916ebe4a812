"""Short texts that all of a fleet's dashboards share.

Each has a second note, whose name sorts by when it expires. A swap removes a few that have
expired, so they do not pile up even where no worker runs.
"""

from conqueue.store.transactional.work import Work, digest, ordered

_REMOVED_AT_ONCE = 20


def read(work: Work, name: str) -> str | None:
    text, until_ms = work.get(f"memo {digest(name)}", tuple[str, int]) or (None, 0)
    return text if until_ms > work.now else None


def swap(work: Work, name: str, old: str | None, new: str | None, ttl_ms: int) -> bool:
    if read(work, name) not in (old, new):
        return False
    _remove(work, tag := digest(name))
    for _, (until_ms, other) in work.scan("memo_end ", tuple[int, str], _REMOVED_AT_ONCE):
        if until_ms <= work.now:
            _remove(work, other)
    if new is not None:
        until_ms = work.now + ttl_ms
        work.put(f"memo {tag}", (new, until_ms))
        work.put(f"memo_end {ordered(until_ms)} {tag}", (until_ms, tag))
    return True


def _remove(work: Work, tag: str) -> None:
    if found := work.get(f"memo {tag}", tuple[str, int]):
        work.put(f"memo {tag}", None)
        work.put(f"memo_end {ordered(found[1])} {tag}", None)
