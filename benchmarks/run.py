"""Run the same workloads on Python task queues. See benchmarks/README.rst."""

import argparse
import json
import statistics
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import report
from baseline import exported
from chart import drain_chart
from kinds import KINDS
from systems import DEFAULT_SYSTEMS, GROUPS, SYSTEMS
from trial import Trial
from workloads import DEFAULT_WORKLOADS, SCENARIOS, WORKLOADS, takes_part


def main():
    args = parse_arguments()
    systems = {name: SYSTEMS[name] for name in args.systems}
    baseline = args.baseline and f"conqueue@{args.baseline}"
    with ExitStack() as stack:
        if baseline:
            systems.setdefault("conqueue", SYSTEMS["conqueue"])
            systems[baseline] = stack.enter_context(exported(args.baseline))
        results = measure_all(systems, args)
    for workload, path in (("drain", args.chart), ("typical", args.typical_chart)):
        if path:
            path.write_text(drain_chart(results, workload), encoding="utf-8")
    if args.json:
        print(json.dumps(results, indent=1))
    else:
        report.show(results, baseline)
    return any(result["errors"] for result in results.values())


def measure_all(systems, args):
    results = {name: {"config": {}, "samples": {}, "errors": []} for name in systems}
    workloads = []
    for name in args.workloads:
        workloads += [f"{name}:{kind}" for kind in args.kinds] if name == "redis_cpu" else [name]
    for round_number in range(1, args.repeat + 1):
        # Interleaved, and backwards in every other round, so that noise falls on all alike.
        order = list(systems.items())[:: 1 if round_number % 2 else -1]
        for workload in workloads:
            print(f"round {round_number} of {args.repeat}: {workload}", file=sys.stderr)
            for name, system in order:
                try:
                    measure(name, system, workload, args, results[name])
                except RuntimeError as error:  # its server did not start
                    results[name]["errors"].append(f"{workload}: {error}")
    for result in results.values():
        result["median"] = {k: statistics.median(v) for k, v in result["samples"].items()}
    return results


def measure(name, system, workload, args, result):
    """Add one trial's figures, or the reason there are none, to result."""
    family = workload.partition(":")[0]
    if not takes_part(system, family):
        return
    with Trial(system, workload, args) as trial:
        try:
            about = trial.client("describe")
            result.update(version=about["version"], ack=about["ack"])
            if about["workers"] is None:
                result["config"][workload] = "not supported"
                return
            if family not in SCENARIOS:  # these set conqueue up themselves
                result["config"][workload] = about["config"]
            if about["needs_preparing"]:
                trial.client("prepare")
            for figure, value in WORKLOADS[family](trial, about).items():
                result["samples"].setdefault(figure, []).append(round(value, 3))
        except (RuntimeError, TimeoutError, subprocess.TimeoutExpired) as error:
            result["errors"].append(f"{workload}: {error}\n{trial.worker_output()}")
        if args.verbose:
            print(f"[{name} {workload}] {trial.worker_output()}", file=sys.stderr)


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
    add(
        "--kinds",
        type=names_from(KINDS, {}),
        default=list(KINDS),
        help=f"of task, for redis_cpu: {', '.join(KINDS)}",
    )
    add("--baseline", metavar="COMMIT", help="also run this commit of conqueue, and compare")
    add("--repeat", type=int, default=3, help="rounds to take the median of")
    add("--tasks", type=int, help="drain size for every system; also scales some scenarios")
    add(
        "--set",
        type=assignment,
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="an adapter option",
    )
    add("--chart", type=Path, metavar="FILE.svg", help="draw the no-op drain")
    add("--typical-chart", type=Path, metavar="FILE.svg", help="draw the typical drain")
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
