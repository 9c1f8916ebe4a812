"""Waiting for a condition, with a deadline."""

import time

from conqueue.testing.contract.waiting import POLL_SECONDS, place_of, wait_until

__all__ = ["POLL_SECONDS", "assert_stays", "wait_until"]


def assert_stays(condition, *, seconds):
    """Fail as soon as `condition()` is false. For promises that something does not happen."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        assert condition(), f"became false within {seconds} s: {place_of(condition)}"
        time.sleep(POLL_SECONDS)
