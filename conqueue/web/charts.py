"""Turns history into the bars that templates/history.html draws."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from conqueue import Activity, Period
from conqueue.lib.text import counted, duration

Span = Literal["hour", "day"]


@dataclass(frozen=True)
class Bar:
    start: datetime
    height: float  # out of 100
    label: str


@dataclass(frozen=True)
class Chart:
    title: str
    kind: str
    summary: str
    top: str
    bars: list[Bar]


def make_charts(activities: Sequence[Activity | None], span: Span) -> list[Chart]:
    """Throughput, failures and duration, for those queues together."""
    by_start = defaultdict[datetime, list[Period]](list)
    for history in (histories := [getattr(one, span) for one in activities if one]):
        for period in history:
            by_start[period.start].append(period)
    # A new period may have begun between the reading of one queue and the next.
    columns = [by_start[period.start] for period in (histories[-1] if histories else ())]
    starts = [column[0].start for column in columns]
    succeeded = [sum(period.succeeded for period in column) for column in columns]
    errors = [sum(period.errors for period in column) for column in columns]
    attempts = [sum(period.attempts for period in column) for column in columns]
    seconds = [sum(period.run_seconds for period in column) for column in columns]
    means = [total / max(count, 1) for total, count in zip(seconds, attempts, strict=True)]
    per = f"per {duration(columns[0][0].seconds).removeprefix('1 ')}" if columns else ""

    def chart(
        title: str, kind: str, summary: str, heights: Sequence[float], say: Callable[[float], str]
    ) -> Chart:
        top = max(heights, default=0)
        bars = [
            Bar(start, max(2, 100 * height / top) if height else 0, say(height))
            for start, height in zip(starts, heights, strict=True)
        ]
        return Chart(title, kind, summary, f"peak {say(top)}" if top else "", bars)

    def tasks(count: float) -> str:
        return f"{count:,.0f} {per}"

    mean = (
        f"{duration(sum(seconds) / sum(attempts))} on average" if sum(attempts) else "no attempts"
    )
    return [
        chart("Throughput", "succeeded", f"{sum(succeeded):,} succeeded", succeeded, tasks),
        chart("Failures", "failed", counted(sum(errors), "failed attempt"), errors, tasks),
        chart("Duration", "running", mean, means, duration),
    ]
