"""A rate's log has the time of each claim in the last window, so that no window can hold more.

Its subject is a queue, or "QUEUE@KEY". Times are rounded down, hence the extra millisecond.
"""

from typing import NamedTuple

from conqueue.store.transactional.work import Work, ordered

Rate = tuple[int, int]  # tasks, and the window in ms


class _Claims(NamedTuple):
    at_ms: int
    tasks: int


def room(work: Work, subject: str, rate: Rate) -> tuple[int, int]:
    """How many claims it allows now, and when it will next allow more."""
    used, _, first_ms = _read(work, subject, rate[1])
    return rate[0] - used, first_ms + rate[1] + 1


def log(work: Work, subject: str, rate: Rate, count: int) -> None:
    used = _trim(work, subject, rate[1])
    name = f"rate {subject} {ordered(work.now)}"
    work.put(name, (work.now, count + (work.get(name, _Claims) or (0, 0))[1]))
    if work.get(f"used {subject}", int) is None:
        work.set_clock("review", work.now + rate[1] + 1, "rate", subject)
    work.put(f"used {subject}", used + count)


def follow_the_clock(work: Work, subject: str) -> None:
    """If that has stepped back, the log steps back with it."""
    start = f"rate {subject} "
    last = work.scan(start, _Claims, 1, last=True)
    if last and (step_ms := last[0][1][0] - work.now) > 1:
        for name, (at_ms, count) in work.scan(start, _Claims):
            work.put(start + name, None)
            work.put(start + ordered(at_ms - step_ms), (at_ms - step_ms, count))


def review(work: Work, subject: str) -> None:
    """A log that is no longer used leaves nothing behind. Its window may have changed."""
    queue, _, key = subject.partition("@")
    limits = work.rules(queue).limits
    _, window_ms = (limits.rate_per_key if key else limits.rate) or (0, 0)
    used = _trim(work, subject, window_ms)
    work.put(f"used {subject}", used or None)
    if used:
        work.set_clock("review", work.now + window_ms + 1, "rate", subject)


def _trim(work: Work, subject: str, window_ms: int) -> int:
    used, stale, _ = _read(work, subject, window_ms)
    for name in stale:
        work.put(f"rate {subject} {name}", None)
    return used


def _read(work: Work, subject: str, window_ms: int) -> tuple[int, list[str], int]:
    """How many claims the window has, the notes from before it, and the time of its first."""
    used, stale = work.get(f"used {subject}", int) or 0, list[str]()
    while used:
        after = stale[-1] if stale else ""
        [(name, (at_ms, count))] = work.scan(f"rate {subject} ", _Claims, 1, after=after)
        if at_ms >= work.now - window_ms:
            return used, stale, at_ms
        used -= count
        stale.append(name)
    return 0, stale, work.now
