"""Finds commands that hold Redis for long."""

from contextlib import contextmanager


@contextmanager
def slow_commands(server, limit_ms=50):
    """Gives a list that, after the block, has the scripts and commands that are slow by nature.

    Redis's slow log counts wall time, which a busy machine stretches at random. So the limit is
    applied to each command's CPU time, estimated from how much of its time Redis had a CPU.
    """
    slow, connection = [], server.connection
    connection.config_set("slowlog-log-slower-than", limit_ms * 1000)
    connection.config_set("slowlog-max-len", 10_000)
    connection.slowlog_reset()
    ran_before, waited_before = server.scheduled_seconds()
    yield slow
    ran, waited = server.scheduled_seconds()
    # One command can lose the CPU for far longer than the average, hence the margin.
    stretch = 1 + 4 * (waited - waited_before) / (ran - ran_before)
    for entry in connection.slowlog_get(10_000):
        if entry["duration"] / 1000 / stretch > limit_ms:
            slow.append((entry["duration"] // 1000, entry["command"][:200]))
