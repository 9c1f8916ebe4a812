"""Print each system's figures, then conqueue's ratio to the best peer of the same run."""

from typing import NamedTuple

from systems import PEERS, VARIANTS


class Row(NamedTuple):
    title: str
    figure: str
    template: str
    higher_is_better: bool


ROWS = [
    Row("drain no-op tasks, 2 processes", "drain_per_s", "{:,.0f}/s", True),
    Row("add in bulk", "bulk_per_s", "{:,.0f}/s", True),
    Row("add one at a time", "enqueue_per_s", "{:,.0f}/s", True),
    Row("from add to start, median", "latency_p50_ms", "{:.2f} ms", False),
    Row("Redis memory per queued task", "redis_bytes_per_task", "{:,.0f} B", False),
    Row("idle worker of 2 children", "idle_pss_mib", "{:.1f} MiB", False),
    Row("tasks that sleep 50 ms", "io_per_s", "{:,.0f}/s", True),
]
LINE = "{:32}{:>26}{:>14}{:>10}"
BUSY_CORES = 0.3


def show(results):
    show_figures(results)
    for variant in [name for name in results if name in VARIANTS] or ["conqueue"]:
        show_ratios(results, variant)
    print("\nA ratio above 1 means that conqueue is faster or smaller.")
    show_disturbed(results)


def show_figures(results):
    for system, result in results.items():
        print(f"{system} {result.get('version', '')}; ack: {result.get('ack', 'unknown')}")
        for workload, config in result["config"].items():
            print(f"  {workload}: {config}")
        for name, values in result["samples"].items():
            spread = f"  ({min(values):,.2f} to {max(values):,.2f})" if len(values) > 1 else ""
            print(f"    {name:34}{result['median'][name]:12,.2f}{spread}")
        for error in result["errors"]:
            print(f"  ERROR {error}")


def show_ratios(results, variant):
    print("\n" + LINE.format("workload", "best peer", variant.removeprefix("conqueue-"), "ratio"))
    for row in ROWS:
        figures = {
            system: result["median"][row.figure]
            for system, result in results.items()
            if row.figure in result["median"]
        }
        peers = [system for system in figures if system in PEERS]
        best = (max if row.higher_is_better else min)(peers, key=figures.get, default=None)
        if best or variant in figures:
            print(
                LINE.format(row.title, *cells(row, best, figures.get(best), figures.get(variant)))
            )


def cells(row, peer, theirs, ours):
    ratio = "-"
    if theirs and ours:
        ratio = f"{ours / theirs if row.higher_is_better else theirs / ours:.2f}x"
    return (
        "-" if theirs is None else f"{peer} {row.template.format(theirs)}",
        "-" if ours is None else row.template.format(ours),
        ratio,
    )


def show_disturbed(results):
    disturbed = [
        f"{system} {name.removesuffix('_foreign_cores')}"
        for system, result in results.items()
        for name, cores in result["median"].items()
        if name.endswith("_foreign_cores") and cores > BUSY_CORES
    ]
    if disturbed:
        print(f"Other programs used over {BUSY_CORES} cores during: {', '.join(disturbed)}.")
