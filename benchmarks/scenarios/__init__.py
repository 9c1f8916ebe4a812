"""Workloads that only conqueue runs. Each module prints its figures as one line of JSON."""

import os
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import redis
from adapters import ON_SQLITE, URL

from conqueue import BaseConfig, Conqueue


def make_app(**settings):
    usual = {"STORE" if ON_SQLITE else "REDIS_URL": URL, "POOLSIZE_PER_WORKER": 2}
    return Conqueue(type("Configuration", (BaseConfig,), usual | settings))


@contextmanager
def running(*arguments, stdout=subprocess.DEVNULL, env=None):
    """A Python process, stopped at the end of the block."""
    process = subprocess.Popen([sys.executable, *arguments], stdout=stdout, env=env)
    try:
        yield process
    finally:
        process.terminate()
        process.wait()


def worker(module, **variables):
    return running("-m", "conqueue", "worker", "--app", module, env=os.environ | variables)


def peak_memory_kib(pid):
    return int(Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0])


def wait_until_settled(queue):
    """Call it once every task has run, since it keeps Redis busy."""
    while (stats := queue.stats()).queued + stats.running:
        time.sleep(0.002)
    if stats.failed:
        raise SystemExit(f"{stats.failed} tasks failed.")


def drain_rate(queue, fill):
    """Tasks a second, from resuming a queue that `fill()` has filled until the last outcome."""
    queue.pause()
    fill()
    count, start = len(queue), time.perf_counter()
    queue.resume()
    while (stats := queue.stats()).queued + stats.running:
        time.sleep(0.02)
    if stats.failed:
        raise SystemExit(f"{stats.failed} tasks failed.")
    return count / (time.perf_counter() - start)


def wait_until_waiting(queue, count):
    """Until that many tasks have left the worker, to sleep or to receive."""
    while (stats := queue.stats()).queued + stats.running:
        time.sleep(0.05)
    if stats.waiting != count:
        raise SystemExit(f"Expected {count} waiting tasks: {stats}")


def wait_for_rewrite():
    """Until Redis is not rewriting its append-only file, which takes a core."""
    server = redis.Redis.from_url(URL)
    time.sleep(0.2)  # it decides to begin one at its next tick
    while server.info("persistence")["aof_rewrite_in_progress"]:
        time.sleep(0.2)


@contextmanager
def longest_fork(figures, name):
    """Put the longest fork for a rewrite, in whole ms, under that name. The slow log omits it."""
    server = redis.Redis.from_url(URL)
    server.config_set("latency-monitor-threshold", 1)
    server.latency_reset()
    yield
    figures[name] = {event[0]: event[3] for event in server.latency_latest()}.get(b"fork", 0)


@contextmanager
def slowest_command(figures, name):
    """Put the longest that any one command or script held Redis, in ms, under that name."""
    server = redis.Redis.from_url(URL)
    server.config_set("slowlog-log-slower-than", 1000)
    server.config_set("slowlog-max-len", 1_000_000)
    server.slowlog_reset()
    yield
    durations = [entry["duration"] for entry in server.slowlog_get(-1)]
    figures[name] = max(durations, default=1000) / 1000
