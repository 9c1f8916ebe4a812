"""Fetch feeds in a worker and print one digest. It needs feedparser and httpx.

Tasks go to the store that CONQUEUE_STORE names, or else to Redis on localhost. With no Redis on
PATH, they go to the SQLite file tasks.db, beside this one.
"""

import argparse
import subprocess
import sys
from pathlib import Path

from aggregator import SAMPLES, Digest, start_round

from conqueue import ConqueueError


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("urls", nargs="*", metavar="URL", help="default: the sample feeds")
    parser.add_argument("--no-worker", action="store_true", help="use workers that already run")
    arguments = parser.parse_args()

    samples = [f"sample:{path.name}" for path in sorted(SAMPLES.iterdir())]
    task = start_round(list(dict.fromkeys(arguments.urls)) or samples)
    if arguments.no_worker:
        return show(task.result())
    command = [sys.executable, "-m", "conqueue", "worker", "--app", "aggregator"]
    with subprocess.Popen(command, cwd=Path(__file__).parent) as worker:
        try:
            return show(task.result())
        finally:
            worker.terminate()


def show(digest: Digest) -> None:
    for entry in digest.entries:
        day = f"{entry.published:%Y-%m-%d}" if entry.published else "undated"
        print(printable(f"{day:10}  {entry.title}  <{entry.link}>"))
    for problem in digest.problems:
        print(printable(f"Could not read {problem}"))


def printable(text: str) -> str:
    """A feed's text must not steer the terminal."""
    return "".join(character if character.isprintable() else " " for character in text)


if __name__ == "__main__":
    try:
        main()
    except ConqueueError as error:
        sys.exit(str(error))
