"""The workloads. Each takes a trial and its adapter's description, and returns figures by name."""

import math
import os
import statistics
import time

import probe
from machine import busy_seconds
from systems import DURABLE_PEERS, ON_SQLITE

IO_TASKS = 5_000
LATENCY_TASKS = 200
MEMORY_TASKS = 5_000
IDLE_SECONDS = 5
IDLE_CPU_SECONDS = 30  # the system counts CPU time in steps of 10 ms


def watch_foreign_load(trial, workers=None):
    """Return a function giving the cores that anything else has used since now."""

    def foreign_seconds():
        ours = trial.server.info()["cpu"] + sum(os.times()[:4])  # the driver and its clients
        ours += trial.watchers.cpu_seconds()
        return busy_seconds() - ours - (workers.cpu_seconds() if workers else 0)

    start, before = time.monotonic(), foreign_seconds()
    return lambda: max(0, foreign_seconds() - before) / (time.monotonic() - start)


def drain(trial, about):
    tasks = trial.args.tasks or about["tasks"]
    trial.client("load", tasks)
    stored_at = trial.watch_outcomes(tasks) if about["tells_outcomes"] else None
    before = trial.server.info()
    workers = trial.start_workers(about)
    foreign_cores = watch_foreign_load(trial, workers)
    trial.marks.wait(1)
    early_cpu, early_done = workers.cpu_seconds(), trial.marks.count()
    end = stored_at() if stored_at else None
    trial.marks.wait(tasks)
    cpu, after, times = workers.cpu_seconds(), trial.server.info(), trial.marks.values()
    figures = {
        "drain_per_s": (len(times) - 1) / ((end or max(times)) - min(times)),
        "drain_foreign_cores": foreign_cores(),
        "drain_tasks_run": len(times),
        "drain_processes_used": len(trial.marks.used),
        "server_cpu_us_per_task": (after["cpu"] - before["cpu"]) / tasks * 1e6,
    }
    if "commands" in after:
        figures["redis_commands_per_task"] = (after["commands"] - before["commands"]) / tasks
    if "cpu_by_node" in after:
        used = [b - a for a, b in zip(before["cpu_by_node"], after["cpu_by_node"], strict=True)]
        figures["least_node_cpu_percent"] = min(used) / sum(used) * 100
        figures["most_node_cpu_percent"] = max(used) / sum(used) * 100
    if early_done < tasks / 2:  # else too little of the run was sampled
        figures["worker_cpu_us_per_task"] = (cpu - early_cpu) / (tasks - early_done) * 1e6
    return figures


def typical(trial, about):
    """A drain of the task in typical.py, which each adapter sets up for this workload."""
    figures = drain(trial, about)
    return {f"typical_{name.removeprefix('drain_')}": value for name, value in figures.items()}


def steps(trial, about):
    """Tasks of no-op steps, from the first step until the store has every task's outcome."""
    tasks = trial.args.tasks or about["tasks"]
    trial.client("load", tasks)
    stored_at = trial.watch_outcomes(tasks)
    before = trial.server.info()
    foreign_cores = watch_foreign_load(trial, trial.start_workers(about))
    end = stored_at()
    after, times = trial.server.info(), trial.marks.values()
    if len(times) != tasks * probe.STEPS:
        raise RuntimeError(f"{len(times)} steps ran, not {tasks * probe.STEPS}")
    return {
        "steps_per_s": len(times) / (end - min(times)),
        "steps_foreign_cores": foreign_cores(),
        "steps_run": len(times),
        "steps_processes_used": len(trial.marks.used),
        "server_cpu_us_per_step": (after["cpu"] - before["cpu"]) / len(times) * 1e6,
    }


def enqueue(trial, about):
    foreign_cores = watch_foreign_load(trial)
    return {**trial.client("enqueue"), "enqueue_foreign_cores": foreign_cores()}


def latency(trial, about):
    foreign_cores = watch_foreign_load(trial, trial.start_workers(about))
    trial.client("latency", LATENCY_TASKS)
    delays = sorted(v for v in trial.marks.values() if v != probe.WARM_UP)
    figures = {
        f"latency_p{p}_ms": delays[math.ceil(len(delays) * p / 100) - 1] * 1e3 for p in (50, 99)
    }
    return {**figures, "latency_foreign_cores": foreign_cores()}


def io(trial, about):
    trial.client("load", IO_TASKS)
    foreign_cores = watch_foreign_load(trial, trial.start_workers(about))
    trial.marks.wait(IO_TASKS)
    ends = trial.marks.values()
    return {
        "io_per_s": len(ends) / (max(ends) - min(ends) + probe.IO_SLEEP),
        "io_foreign_cores": foreign_cores(),
    }


def import_ms(trial, statement):
    code = f"import time; t = time.perf_counter(); {statement}; print(time.perf_counter() - t)"
    return statistics.median(trial.call("-c", code) for _ in range(3)) * 1e3


def memory(trial, about):
    figures = {
        "import_ms": import_ms(trial, f"import {about['package']}"),
        "import_redis_ms": import_ms(trial, "import redis"),
        "import_usable_ms": import_ms(trial, about["import"]),
    }
    trial.client("load", 1)
    workers = trial.start_workers(about)
    trial.marks.wait(1)
    time.sleep(2)
    before = trial.server.info()
    time.sleep(IDLE_SECONDS)
    commands = trial.server.info()["commands"] - before["commands"] - 1  # less our own INFO
    figures["idle_commands_per_s"] = commands / IDLE_SECONDS
    figures["idle_pss_mib"] = workers.pss_mib()
    figures["idle_processes"] = len(workers.pids())
    workers.stop()

    # The first load pays for scripts, key set-up and Redis's per-command histograms.
    used = []
    for count in (10, MEMORY_TASKS):
        trial.client("load", count)
        time.sleep(0.2)  # until Redis has freed the closed connections
        used.append(trial.server.info()["memory"])
    figures["redis_bytes_per_task"] = (used[1] - used[0]) / MEMORY_TASKS
    return figures


def idle(trial, about):
    """The share of one core that a worker uses, with all its processes, while it has no task."""
    trial.client("load", 1)
    workers = trial.start_workers(about)
    trial.marks.wait(1)
    time.sleep(2)
    before = workers.cpu_seconds()
    time.sleep(IDLE_CPU_SECONDS)
    return {"idle_cpu_percent": (workers.cpu_seconds() - before) / IDLE_CPU_SECONDS * 100}


def scenario(name):
    """A workload that only conqueue runs: a script in scenarios/ that prints its own figures.

    Its argument is --tasks, or 0.
    """

    def run(trial, about):
        return trial.call("-m", f"scenarios.{name}", trial.args.tasks or 0, timeout=1800)

    return run


def takes_part(system, workload):
    if system in ON_SQLITE.values() and workload not in _ON_SQLITE_TOO:
        return False
    if system.adapter == "conqueue":
        return True
    if system in DURABLE_PEERS.values():
        return workload == "steps"
    return workload != "steps" and workload not in SCENARIOS


SCENARIOS = ["fan_in", "schedules", "http_tasks", "operations", "cpu_tasks", "backlog"]
SCENARIOS += ["redis_cpu", "distance", "messages", "sleepers", "groups"]
SCENARIOS += ["priorities", "batches", "outbox", "claims", "copying"]
_ON_SQLITE_TOO = ["drain", "typical", "steps", "enqueue", "latency", "io", "idle", "claims"]
_ON_SQLITE_TOO += ["operations"]
APPEND_ONLY = ["steps", "messages", "sleepers", "groups"]  # Redis keeps its file in these
WORKLOADS = {f.__name__: f for f in (drain, typical, steps, enqueue, latency, io, memory, idle)}
WORKLOADS.update({name: scenario(name) for name in SCENARIOS})


# The others run only when they are named.
DEFAULT_WORKLOADS = ["drain", "typical", "enqueue", "latency", "memory"]
