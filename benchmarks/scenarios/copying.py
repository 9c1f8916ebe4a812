"""How fast `conqueue copy` takes a backlog from a SQLite file to Redis, and on to another file."""

import json
import sys
import tempfile
import time
from contextlib import suppress

import probe
from adapters import URL

from conqueue import Conqueue
from scenarios import peak_memory_kib, running, slowest_command


def copy(name, source, target, count):
    """Times the whole command, with the start of Python."""
    started, peak_kib = time.perf_counter(), 0
    with running("-m", "conqueue", "copy", "--from", source, "--to", target) as command:
        while command.poll() is None:
            with suppress(IndexError):  # it has just exited
                peak_kib = peak_memory_kib(command.pid)
            time.sleep(0.02)
    seconds = time.perf_counter() - started
    copied = len(Conqueue(STORE=target).client().queue("q"))
    if command.returncode or copied != count:
        raise SystemExit(f"The copy ended with status {command.returncode} and {copied} tasks.")
    return {f"copy_{name}_per_s": count / seconds, f"copy_{name}_peak_rss_mib": peak_kib / 1024}


if __name__ == "__main__":
    count, figures = int(sys.argv[1]) or 200_000, {}
    with tempfile.TemporaryDirectory() as folder:
        first, last = (f"sqlite:///{folder}/{name}.db" for name in ("first", "last"))
        Conqueue(STORE=first).client().add_tasks("q", [probe.PAYLOAD] * count)
        with slowest_command(figures, "copy_slowest_command_ms"):
            figures |= copy("to_redis", first, URL, count) | copy("to_sqlite", URL, last, count)
    print(json.dumps(figures))
