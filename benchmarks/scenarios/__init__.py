"""Workloads that only conqueue runs. Each module prints its figures as one line of JSON."""

import os
import subprocess
import sys
import time
from contextlib import contextmanager

import redis
from adapters import URL

from conqueue import BaseConfig, Conqueue


def make_app(**settings):
    usual = {"REDIS_URL": URL, "POOLSIZE_PER_WORKER": 2}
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


def wait_until_settled(queue):
    """Call it once every task has run, since it keeps Redis busy."""
    while (stats := queue.stats()).queued + stats.running:
        time.sleep(0.002)
    if stats.failed:
        raise SystemExit(f"{stats.failed} tasks failed.")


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
