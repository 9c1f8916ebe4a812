"""Run a mixed load through spells of faults, at the default settings and over slow links.

The exit status is 0 only if the audit finds no problem. Times are seconds since a run began.
"""

import argparse
import signal
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[2]


def main():
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that it ends what it started
    parser = make_parser()
    options = parser.parse_args()
    package = options.package.resolve() / "conqueue"
    if not (package / "__init__.py").is_file():
        parser.error(f"{options.package} has no package conqueue; name the top of a checkout")
    if options.setup in ("sqlite", "all") and sys.platform != "linux":
        parser.error("the SQLite set-up needs Linux; use --setup redis")
    if options.keep and options.keep.exists() and any(options.keep.iterdir()):
        parser.error(f"{options.keep} is not empty; name a new folder")

    with tempfile.TemporaryDirectory(prefix="conqueue-chaos-") as scratch:
        # Only the package is put on the path, since the other checkout has tests of its own.
        (library := Path(scratch, "library")).mkdir()
        (library / "conqueue").symlink_to(package)
        sys.path.insert(0, str(library))
        from tests.chaos.faults import FAULTS  # these import the package
        from tests.chaos.report import run_and_report

        if unknown := set(options.only or ()) - {*FAULTS, "none"}:
            parser.error(f"--only has {', '.join(unknown)}; choose from {', '.join(FAULTS)}, none")
        options.only = options.only or FAULTS
        return run_and_report((options.keep or Path(scratch)).resolve(), [library, ROOT], options)


def make_parser():
    parser = argparse.ArgumentParser(prog="tools/chaos", description=__doc__)
    add = parser.add_argument
    add("--seed", type=int, default=1, help="picks the faults and the load")
    add("--seconds", type=float, default=300, help="of load, over all set-ups; at least a spell")
    add("--rate", type=int, default=1000, help="tasks a second, at most")
    add("--pool", type=int, default=32, help="children in the largest worker")
    add("--setup", choices=["single", "cluster", "redis", "sqlite", "all"], default="all")
    add("--only", nargs="+", metavar="FAULT", help="such as deploy, stall-log, crash or none")
    add("--package", type=Path, default=ROOT, metavar="FOLDER", help="another checkout to test")
    add("--keep", type=Path, metavar="FOLDER", help="for the ledgers, logs and every problem")
    return parser


sys.exit(main())
