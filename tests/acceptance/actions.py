"""What tasks do in the acceptance tests: see `tests.support.steps`. Workers import this."""

import builtins
import contextlib
import ctypes
import itertools
import logging
import multiprocessing
import os
import resource
import signal
import subprocess
import sys
import time

import psutil

from tests.support.ledger import Ledger

MIB = 1024 * 1024

logger = logging.getLogger("application")


def echo(data):
    """A handler, not an action."""
    return data


def attempt_number(name):
    return len(Ledger().entries("start", name))


def hold(name):
    Ledger().note("holding", name)
    Ledger().wait_at_gate(name)
    return name


def hold_first_attempt(name):
    attempt = attempt_number(name)
    if attempt == 1:
        hold(name)
    return f"attempt {attempt}"


def hold_each_attempt(name):
    return hold(f"attempt {attempt_number(name)}")


def sleep(name, seconds):
    time.sleep(seconds)


def hold_the_gil(name, seconds):
    ctypes.PyDLL(None).sleep(seconds)


def fail(name, error="ValueError", message="it broke"):
    raise getattr(builtins, error)(message)


def fail_at_first(name, times):
    attempt = attempt_number(name)
    if attempt <= times:
        raise ValueError(f"attempt {attempt} broke")
    return f"attempt {attempt}"


def fail_with_a_lone_surrogate(name):
    raise ValueError("bad name \udcff")


def return_a_set(name):
    return {name}


def return_text(name, size):
    return "x" * size


def die(name, by="SIGKILL"):
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    os.kill(os.getpid(), signal.Signals[by])


def die_then_fail_then_succeed(name):
    if attempt_number(name) == 1:
        die(name)
    return fail_at_first(name, times=2)


def kill_the_worker(name):
    os.kill(os.getppid(), signal.SIGKILL)
    die(name)


def start_a_helper(name):
    helper = subprocess.Popen(["sleep", "300"])
    Ledger().note("helper", name, helper_pid=helper.pid)


def deadlock_in_c(name):
    start_a_helper(name)
    libc = ctypes.PyDLL(None)
    mutex = ctypes.create_string_buffer(128)
    libc.pthread_mutex_init(mutex, None)
    libc.pthread_mutex_lock(mutex)
    libc.pthread_mutex_lock(mutex)


def swallow_everything(name):
    start_a_helper(name)
    while True:
        with contextlib.suppress(BaseException):
            time.sleep(300)


def note_what_interrupts(name):
    try:
        time.sleep(300)
    except BaseException as error:
        Ledger().note("interrupted", type(error).__name__, ordinary=isinstance(error, Exception))
        raise


def leave_a_busy_pool(name):
    with multiprocessing.Pool(2) as pool:
        sizes = pool.map(abs, [-1, -2, -3])
        pool.map_async(time.sleep, [300] * 4)
        return sizes


def weigh(name, padding=""):
    Ledger().note("weight", name, mib=psutil.Process().memory_info().rss / MIB)
    return len(padding)


def leak(name, mib):
    vars(sys).setdefault("leaked", []).append(b"x" * (mib * MIB))
    weigh(name)


def say(name):
    print(f"printed by {name}")
    logger.warning("logged by %s", name)


def say_and_hold(name):
    say(name)
    hold(name)


def log_until_killed(name, width):
    for number in itertools.count():
        logger.warning("<%s %d %s>", name, number, "x" * width)
        if number == 20:
            Ledger().note("logging", name)


def log_lines(name, count, width):
    hold(name)
    for number in range(count):
        logger.warning("<%s %d %s>", name, number, "x" * width)


def log_and_segfault(name):
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    logger.warning("last words of %s", name)
    ctypes.string_at(0)


def die_at_first(name):
    if attempt_number(name) == 1:
        os.kill(os.getpid(), signal.SIGKILL)
