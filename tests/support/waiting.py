"""Waiting for a condition, with a deadline. It imports nothing of ours: 0.1.0's workers use it."""

import time

POLL_SECONDS = 0.02


def wait_until(condition, *, timeout=20):
    """Return the first true value of `condition()`, or fail after `timeout` seconds."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still false after {timeout} s: {_place(condition)}"
        time.sleep(POLL_SECONDS)
    return value


def assert_stays(condition, *, seconds):
    """Fail as soon as `condition()` is false. For promises that something does not happen."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        assert condition(), f"became false within {seconds} s: {_place(condition)}"
        time.sleep(POLL_SECONDS)


def _place(condition):
    code = condition.__code__
    return f"{code.co_filename}:{code.co_firstlineno}"
