import re

import pytest


@pytest.mark.timeout(600)
def test_a_short_run_finds_no_problem(project):
    """One spell on each set-up, with a small fleet."""
    run = project.start_python(
        *("-m", "tests.chaos", "--seconds", "0", "--rate", "200", "--pool", "6")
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
    for fault in ("failover", "Redis restarted", "deploy", "log stalled", "bad task crashed"):
        assert fault in total
    for fault in ("shop killed", "relay held", "PostgreSQL restarted", "PostgreSQL crashed"):
        assert fault in total
