"""How many CPUs this process may use."""

import math
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path


def usable_cpus(root: Path = Path("/")) -> int:
    """The least of the CPU affinity and every cgroup quota above this process, rounded up."""
    if sys.platform != "linux":
        return os.cpu_count() or 1
    return max(1, math.ceil(min([len(os.sched_getaffinity(0)), *_quotas(root)])))


def _quotas(root: Path) -> Iterator[float]:
    for folder in _cgroups(root):
        for files in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):  # v2, v1
            with suppress(OSError, ValueError):  # no such file, or "max"
                words = " ".join((folder / name).read_text() for name in files).split()
                quota, period = map(int, words)
                if quota > 0:
                    yield quota / period


def _cgroups(root: Path) -> Iterator[Path]:
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or "cpu" in controllers.split(","):
                own = Path(path.lstrip("/"))
                for mount in {controllers, controllers and "cpu"}:
                    yield from (root / "sys/fs/cgroup" / mount / p for p in (own, *own.parents))
