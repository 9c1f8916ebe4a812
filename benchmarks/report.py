"""Print each system's figures, then conqueue's ratios to the others of the same run."""

from typing import NamedTuple

from kinds import KINDS
from systems import DURABLE_PEERS, PEERS, VARIANTS


class Row(NamedTuple):
    title: str
    figure: str
    template: str
    higher_is_better: bool


DRAINS = [
    Row("drain typical tasks, 2 processes", "typical_per_s", "{:,.0f}/s", True),
    Row("drain no-op tasks, 2 processes", "drain_per_s", "{:,.0f}/s", True),
]
ROWS = [
    *DRAINS,
    Row("no-op steps, 2 processes", "steps_per_s", "{:,.0f}/s", True),
    Row("add in bulk", "bulk_per_s", "{:,.0f}/s", True),
    Row("add one at a time", "enqueue_per_s", "{:,.0f}/s", True),
    Row("from add to start, median", "latency_p50_ms", "{:.2f} ms", False),
    Row("Redis memory per queued task", "redis_bytes_per_task", "{:,.0f} B", False),
    Row("idle worker of 2 children", "idle_pss_mib", "{:.1f} MiB", False),
    Row("tasks that sleep 50 ms", "io_per_s", "{:,.0f}/s", True),
]
LINE = "{:34}{:>26}{:>14}{:>10}"
BUSY_CORES = 0.3


def show(results, baseline=None):
    show_figures(results)
    if "conqueue-sqlite" in results:
        show_ratios(results, "conqueue-sqlite", "on SQLite", ["huey-sqlite"], ROWS)
    for variant in [name for name in results if name in VARIANTS] or ["conqueue"]:
        show_ratios(results, variant, "best peer", PEERS | DURABLE_PEERS, ROWS)
        if "pgqueuer" in results:
            show_ratios(results, variant, "on PostgreSQL", ["pgqueuer"], DRAINS)
    if baseline:
        show_ratios(results, "conqueue", "baseline", [baseline], ROWS)
    if any(row.figure in result["median"] for row in ROWS for result in results.values()):
        print("\nA ratio above 1 means that conqueue is faster or smaller.")
    show_redis_cpu(results, baseline)
    show_distance(results)
    show_disturbed(results)


def show_figures(results):
    for system, result in results.items():
        if not any(result.values()):  # it takes part in none of these workloads
            continue
        print(f"{system} {result.get('version', '')}; ack: {result.get('ack', 'unknown')}")
        for workload, config in result["config"].items():
            print(f"  {workload}: {config}")
        for name, values in result["samples"].items():
            spread = f"  ({min(values):,.2f} to {max(values):,.2f})" if len(values) > 1 else ""
            print(f"    {name:38}{result['median'][name]:12,.2f}{spread}")
        for error in result["errors"]:
            print(f"  ERROR {error}")


def show_table(heading, lines):
    if lines:
        print("", *(LINE.format(*line) for line in [heading, *lines]), sep="\n")


def show_ratios(results, variant, title, rivals, rows):
    lines = []
    for row in rows:
        figures = {
            system: result["median"][row.figure]
            for system, result in results.items()
            if row.figure in result["median"]
        }
        peers = [system for system in figures if system in rivals]
        best = (max if row.higher_is_better else min)(peers, key=figures.get, default=None)
        if best or variant in figures:
            lines.append((row.title, *cells(row, best, figures.get(best), figures.get(variant))))
    show_table(("workload", title, variant.removeprefix("conqueue-"), "ratio"), lines)


def show_redis_cpu(results, baseline):
    """Here less is better: the last column is conqueue's cost as a share of the baseline's."""
    lines = []
    for name, kind in KINDS.items():
        theirs, ours = (
            results[system]["median"].get(f"redis_cpu_{name}_us") if system in results else None
            for system in (baseline, "conqueue")
        )
        if theirs or ours:
            costs = [f"{cost:.1f} µs" if cost else "-" for cost in (theirs, ours)]
            lines.append((kind.title, *costs, f"{ours / theirs:.0%}" if theirs and ours else "-"))
    show_table(("Redis's CPU per drained task", baseline or "baseline", "conqueue", "share"), lines)


def show_distance(results):
    lines = [
        (
            f"{system}, +{median['distance_added_round_trip_ms']:.2f} ms",
            f"{median['distance_loopback_per_s']:,.0f}/s",
            f"{median['distance_relayed_per_s']:,.0f}/s",
            f"{median['distance_percent_of_loopback']:.0f}%",
        )
        for system, result in results.items()
        if "distance_relayed_per_s" in (median := result["median"])
    ]
    show_table(("5 ms tasks, 2 ms from Redis", "on loopback", "relayed", "share"), lines)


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
