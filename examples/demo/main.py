"""Parse every Python file in a folder, one task for each, and add up the results."""

import argparse
import os
import signal
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, suppress
from pathlib import Path
from urllib.parse import quote

from parser_worker import QUEUE, Configuration
from programs import parser_worker, private_store
from rich.console import Console
from rich.progress import track

from conqueue import Conqueue, TaskFailed

ADMIN_TOOL = Path(__file__).resolve().parents[2] / "tools" / "conqueue-admin.py"
FAILURES_SHOWN = 20


def main():
    folder, files = find_files()
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="conqueue-demo-")))
        url, news = stack.enter_context(private_store(scratch))
        os.environ["CONQUEUE_STORE"] = url
        say(news)

        client = Conqueue(Configuration).client()
        # A file's name may be any bytes, and JSON carries only text.
        tasks = client.add_tasks(QUEUE, [quote(os.fsencode(path)) for path in files])
        say(f"Added {len(tasks):,} tasks, one for each Python file in {folder}")
        show_queues(url)

        started = time.monotonic()
        worker = stack.enter_context(parser_worker(scratch))
        say(f"Started a worker, process {worker.process.pid}")
        names = [path.relative_to(folder) for path in files]
        totals, failures = collect(dict(zip(names, tasks, strict=True)), worker)

        show_summary(totals, failures, time.monotonic() - started)
        show_queues(url)


def find_files():
    parser = argparse.ArgumentParser(prog="tools/demo", description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, help="default: Python's standard library")
    chosen = parser.parse_args().folder

    folder = (chosen or Path(sysconfig.get_path("stdlib"))).expanduser().resolve()
    if not folder.is_dir():
        parser.error(f"{str(folder)!r} is not a folder; name one that holds Python files.")
    files = sorted(path for path in folder.rglob("*.[pP][yY]") if os.path.isfile(path))
    if chosen is None:
        files = [path for path in files if not path.is_relative_to(folder / "site-packages")]
    if not files:
        parser.error(f"{str(folder)!r} holds no .py files; name a folder that does.")
    return folder, files


def collect(tasks, worker):
    totals, failures = Counter(), {}
    for name, task in track(tasks.items(), "Parsing", console=Console(stderr=True)):
        try:
            totals.update(wait_for_result(task, worker), files=1)
        except TaskFailed as failure:
            failures[name] = failure.error
    return totals, failures


def wait_for_result(task, worker):
    while True:
        with suppress(TimeoutError):
            return task.result(timeout=1)
        worker.check_running()


def show_summary(totals, failures, seconds):
    print(f"\nFinished in {seconds:.1f} s:")
    for name in ("files", "lines", "classes", "functions"):
        say(f"  {name:10}{totals[name]:>12,}")
    say(f"  {'failed':10}{len(failures):>12,}")
    for name, error in list(failures.items())[:FAILURES_SHOWN]:
        say(f"    {name}: {error.type}: {error.message}")
    if len(failures) > FAILURES_SHOWN:
        say(f"    and {len(failures) - FAILURES_SHOWN:,} more")


def show_queues(url):
    print("\n$ python tools/conqueue-admin.py", flush=True)
    subprocess.run([sys.executable, ADMIN_TOOL, "--url", url], check=True)
    print()


def say(line):
    """Print a line, with any control characters from a file or its name spelled out."""
    print("".join(c if c.isprintable() else ascii(c)[1:-1] for c in line), flush=True)


def leave(signal_number, frame):
    """Exit through the `with` block in main(), which stops the worker and the server."""
    sys.exit(128 + signal_number)


if __name__ == "__main__":
    for stop_signal in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(stop_signal, leave)
    main()
