from prometheus_client.parser import text_string_to_metric_families

from conqueue.testing.contract.driver import Driver, successes


def test_metrics_have_counts_and_times_by_function(api, app, client):
    child = Driver(app, "worker.1")
    odd = 'a"b\\{c}'
    for name in (odd, odd, "x" * 300):
        client.add_call("jobs", {"type": name})
    report = successes(child.claim(2))
    report.note_time(odd, 2, 3 * 10**9)
    child.deliver(report)
    child.settle(child.claim(), "fail")
    found = {
        (one.name, one.labels["function"], one.labels.get("outcome")): one.value
        for family in text_string_to_metric_families(api.get("/metrics").text)
        for one in family.samples
        if one.value and "function" in one.labels
    }
    assert found == {
        ("conqueue_function_outcomes_total", odd, "succeeded"): 2,
        ("conqueue_function_outcomes_total", "(others)", "failed"): 1,
        ("conqueue_function_run_seconds_count", odd, None): 2,
        ("conqueue_function_run_seconds_sum", odd, None): 3,
    }
