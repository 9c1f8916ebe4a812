"""Rates, as people write them."""

import re
from typing import NamedTuple

from conqueue.lib import values

# Redis keeps the time of each claim in a window, and drops the old ones in one command.
MAX_COUNT = 100_000
_SECONDS = {
    **dict.fromkeys(["s", "sec", "secs", "second", "seconds"], 1),
    **dict.fromkeys(["m", "min", "mins", "minute", "minutes"], 60),
    **dict.fromkeys(["h", "hr", "hrs", "hour", "hours"], 3600),
    **dict.fromkeys(["d", "day", "days"], 86400),
    **dict.fromkeys(["ms", "millisecond", "milliseconds"], 0.001),
}
_RATE = re.compile(
    r"(\d{1,9}|\d{1,3}(?:[,_]\d{3}){1,2}) ?(?:/| per | every ) ?(\d{1,6}(?:\.\d{1,3})?)? ?([a-z]+)",
    re.ASCII,
)


class Rate(NamedTuple):
    tasks: int
    window_ms: int


def read_rate(name: str, value: object) -> Rate:
    found = _RATE.fullmatch(" ".join(value.lower().split())) if isinstance(value, str) else None
    if found and found[3] in _SECONDS:
        tasks = int(found[1].replace(",", ""))
        window_ms = round(float(found[2] or 1) * _SECONDS[found[3]] * 1000)
        if tasks > MAX_COUNT:
            values.refuse(name, value, f"at most {MAX_COUNT:,} tasks, over a shorter window")
        if tasks and 0 < window_ms <= values.LONGEST_SECONDS * 1000:
            return Rate(tasks, window_ms)
    return values.refuse(name, value, 'a rate, such as "100/m", "100 per minute" or "5/10s"')
