"""Starts the kind of worker that the settings ask for."""

import math
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

from conqueue.lib.names import STARTING_CHILD
from conqueue.worker import fresh
from conqueue.worker.inline import InlineWorker
from conqueue.worker.logs import defaults
from conqueue.worker.supervisor.loop import Supervisor
from conqueue.worker.supervisor.process import Forked, Starter
from conqueue.worker.workload import Workload


def launch(workload: Workload, rebuild: Callable[[], Workload], *, burst: bool) -> None:
    """`rebuild` is for a fresh child, which may have to build the workload from a pickle."""
    settings = workload.settings
    if STARTING_CHILD in os.environ:
        fresh.become_child(workload)
    with defaults.applied():
        if not workload.has_pool:
            return InlineWorker(workload, burst=burst).run()
        start: Starter = (
            partial(Forked, workload)
            if settings.start_method == "fork"
            else fresh.FreshStarter(rebuild, gevent=settings.pool == "gevent")
        )
        return Supervisor(workload, start, settings.pool_size or usable_cpus(), burst=burst).run()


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
