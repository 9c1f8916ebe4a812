import re
import sys

import pytest


@pytest.mark.timeout(600)
def test_a_short_run_on_redis_finds_no_problem(project):
    total = run_one_spell(project, "redis")
    for fault in ("failover", "Redis restarted"):
        assert fault in total


@pytest.mark.timeout(600)
@pytest.mark.skipif(sys.platform != "linux", reason="Its faults need Linux's locks and prlimit.")
def test_a_short_run_on_sqlite_finds_no_problem(project):
    """A test of its own, so that it can run beside the other."""
    total = run_one_spell(project, "sqlite")
    for fault in ("write lock held", "disk full", "producer killed"):
        assert fault in total


def run_one_spell(project, setup):
    """With a small fleet. Returns the summary."""
    run = project.start_python(
        *("-m", "tests.chaos", "--setup", setup, "--seconds", "0", "--rate", "200", "--pool", "6")
    )
    try:
        assert run.wait(timeout=540) == 0, run.output
    finally:
        run.stop()  # TERM lets it end its workers, which have sessions of their own
    total = run.output.partition("In all")[2]
    assert re.search(r"accepted: \d+,\d+\n", total)
    counts = ("steps", "messages", "events", "groups", "with a priority", "poison items")
    for count in (*counts, "edits merged", "orders", "rollbacks", "commits out of order"):
        assert re.search(rf"  {count}: [1-9]", total)
    for fault in ("deploy", "log stalled", "bad task crashed"):
        assert fault in total
    for fault in ("shop killed", "relay held", "PostgreSQL restarted", "PostgreSQL crashed"):
        assert fault in total
    return total
