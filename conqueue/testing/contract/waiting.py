"""Waiting for a condition, with a deadline."""

import time

POLL_SECONDS = 0.02


def wait_until(condition, *, timeout=20):
    """Return the first true value of `condition()`, or fail after `timeout` seconds."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still false after {timeout} s: {place_of(condition)}"
        time.sleep(POLL_SECONDS)
    return value


def place_of(condition):
    code = condition.__code__
    return f"{code.co_filename}:{code.co_firstlineno}"
