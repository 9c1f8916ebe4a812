"""Run the same workloads on Python task queues for Redis. See benchmarks/README.rst."""

import argparse
import json
import statistics
import subprocess
import sys
from pathlib import Path

import report
from chart import drain_chart
from systems import DEFAULT_SYSTEMS, GROUPS, SYSTEMS
from trial import Trial
from workloads import DEFAULT_WORKLOADS, WORKLOADS


def main():
    args = parse_arguments()
    results = {system: {"config": {}, "samples": {}, "errors": []} for system in args.systems}
    for round_number in range(1, args.repeat + 1):
        # Interleaved, so that noise falls on every system alike.
        for workload in args.workloads:
            print(f"round {round_number} of {args.repeat}: {workload}", file=sys.stderr)
            for system, result in results.items():
                measure(system, workload, args, result)
    for result in results.values():
        result["median"] = {k: statistics.median(v) for k, v in result["samples"].items()}
    if args.chart:
        args.chart.write_text(drain_chart(results), encoding="utf-8")
    if args.json:
        print(json.dumps(results, indent=1))
    else:
        report.show(results)
    return any(result["errors"] for result in results.values())


def measure(system, workload, args, result):
    """Add one trial's figures, or the reason there are none, to result."""
    with Trial(SYSTEMS[system], workload, args) as trial:
        try:
            about = trial.client("describe")
            result.update(version=about["version"], ack=about["ack"])
            if about["workers"] is None:
                result["config"][workload] = "not supported"
                return
            result["config"][workload] = about["config"]
            for name, value in WORKLOADS[workload](trial, about).items():
                result["samples"].setdefault(name, []).append(round(value, 3))
        except (RuntimeError, TimeoutError, subprocess.TimeoutExpired) as error:
            result["errors"].append(f"{workload}: {error}\n{trial.worker_output()}")
        if args.verbose:
            print(f"[{system} {workload}] {trial.worker_output()}", file=sys.stderr)


def parse_arguments():
    parser = argparse.ArgumentParser(prog="tools/benchmark", description=__doc__)
    add = parser.add_argument
    add(
        "--systems",
        type=names_from(SYSTEMS, GROUPS),
        default=DEFAULT_SYSTEMS,
        help=", ".join(SYSTEMS | GROUPS),
    )
    add(
        "--workloads",
        type=names_from(WORKLOADS, {}),
        default=DEFAULT_WORKLOADS,
        help=", ".join(WORKLOADS),
    )
    add("--repeat", type=int, default=3, help="rounds to take the median of")
    add("--tasks", type=int, help="drain size for every system")
    add(
        "--set",
        type=assignment,
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="an adapter option",
    )
    add("--chart", type=Path, metavar="FILE.svg", help="draw the drain figures")
    add("--json", action="store_true")
    add("--verbose", action="store_true", help="show the workers' output")
    return parser.parse_args()


def names_from(known, groups):
    def names(text):
        chosen = [name for word in text.split(",") for name in groups.get(word, [word])]
        if unknown := set(chosen) - set(known):
            raise argparse.ArgumentTypeError(f"unknown: {sorted(unknown)}; known: {list(known)}")
        return chosen

    return names


def assignment(text):
    name, value = text.split("=", 1)
    return name, value


if __name__ == "__main__":
    sys.exit(main())
