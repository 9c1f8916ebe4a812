"""GET /metrics, for Prometheus. The numbers are the whole fleet's, read from the store."""

from collections.abc import Iterator

from fastapi import APIRouter, Response
from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
    SummaryMetricFamily,
)
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from conqueue import Client, QueueStats, Unsupported
from conqueue.lib.records import LISTED
from conqueue.web.injected import AllStats, TheClient

router = APIRouter()
_OTHER_FUNCTIONS = "(others)"


@router.get("/metrics", summary="Metrics for Prometheus", response_class=Response)
def metrics(client: TheClient, queues: AllStats) -> Response:
    registry = CollectorRegistry()
    registry.register(_Fleet(client, queues))
    return Response(
        generate_latest(registry), media_type="text/plain; version=0.0.4; charset=utf-8"
    )


class _Fleet(Collector):
    def __init__(self, client: Client, queues: list[QueueStats]) -> None:
        self._client = client
        self._queues = queues

    def collect(self) -> Iterator[Metric]:
        by_queue = ["queue"]
        tasks = GaugeMetricFamily("conqueue_tasks", "Tasks now.", labels=["queue", "status"])
        oldest = GaugeMetricFamily(
            "conqueue_oldest_wait_seconds", "How long the next task has waited.", labels=by_queue
        )
        paused = GaugeMetricFamily("conqueue_paused", "1 while paused.", labels=by_queue)
        outcomes = CounterMetricFamily(
            "conqueue_outcomes", "Endings and retries.", labels=["queue", "outcome"]
        )
        wait = HistogramMetricFamily(
            "conqueue_wait_seconds", "From ready to claimed.", labels=by_queue
        )
        run = HistogramMetricFamily("conqueue_run_seconds", "Each attempt's time.", labels=by_queue)
        by_function = CounterMetricFamily(
            "conqueue_function_outcomes",
            "Successes, retries and failures of each function.",
            labels=["queue", "function", "outcome"],
        )
        function_run = SummaryMetricFamily(
            "conqueue_function_run_seconds",
            "Each function's attempts, as timed in the child.",
            labels=["queue", "function"],
        )
        for stats in self._queues:
            oldest.add_metric([stats.name], stats.oldest_wait_seconds)
            paused.add_metric([stats.name], stats.paused)
            for status in LISTED:
                tasks.add_metric([stats.name, status], getattr(stats, status))
            try:
                activity = self._client.queue(stats.name).activity()
            except Unsupported:
                continue
            for outcome, count in activity.outcomes.items():
                outcomes.add_metric([stats.name, outcome], count)
            for family, histogram in ((wait, activity.wait), (run, activity.run)):
                buckets = [(floatToGoString(bound), count) for bound, count in histogram.buckets]  # type: ignore[no-untyped-call]
                family.add_metric([stats.name], buckets, histogram.total_seconds)
            for one in activity.functions:
                labels = [stats.name, one.type or _OTHER_FUNCTIONS]
                for outcome in ("succeeded", "retried", "failed"):
                    by_function.add_metric([*labels, outcome], getattr(one, outcome))
                function_run.add_metric(labels, one.attempts, one.run_seconds)
        yield from (tasks, oldest, paused, outcomes, wait, run, by_function, function_run)
        yield GaugeMetricFamily("conqueue_workers", "Living workers.", len(self._client.workers()))
