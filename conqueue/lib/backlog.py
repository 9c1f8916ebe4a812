"""The figures about queues that `conqueue info` and the dashboard both show."""

from collections.abc import Callable, Iterable

from conqueue.lib.records import QueueStats


def every_queue(
    count: Callable[[Iterable[str] | None], list[QueueStats]], scanned: Iterable[str]
) -> list[QueueStats]:
    """By name. `count` is `client.stats`, and `scanned` adds queues that only raw pushes made."""
    known = count(None)
    others = set(scanned) - {stats.name for stats in known}
    return sorted(known + (count(others) if others else []), key=lambda stats: stats.name)


def seconds_to_empty(stats: QueueStats, per_second: float) -> float | None:
    """None for a queue that is empty or not moving."""
    return stats.queued / per_second if stats.queued and per_second and not stats.paused else None
