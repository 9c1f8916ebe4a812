"""The rest of the JSON API, the metrics, and what pages show."""

import pytest
from prometheus_client.parser import text_string_to_metric_families

from conqueue.lib.outcomes import describe_error
from conqueue.testing.contract.driver import Driver

PAGE = {"Accept": "text/html"}
NASTY = '<script>alert("x")</script>\x1b[31m'


@pytest.fixture
def child(app):
    return Driver(app, "worker.1")


def test_the_api_does_what_the_dashboard_does(api, client, child):
    tasks = client.add_tasks("jobs", range(6))
    child.settle(child.claim(4), "fail")
    client.add_schedule("a/b", every=60, queue="other")

    def post(path, **fields):
        return api.post(f"/api/{path}", json=fields).json()

    [group] = api.get("/api/queues/jobs/failures").json()
    assert [t["id"] for t in api.get("/api/queues/jobs/tasks?status=failed&count=2").json()] == [
        t.id for t in tasks[:2]
    ]
    changes = [(0, "retry"), (1, "delete"), (4, "cancel"), (4, "retry")]
    assert [post(f"tasks/{tasks[n].id}/{action}")["done"] for n, action in changes] == [
        True,
        True,
        True,
        False,
    ]
    assert "did you mean 'group'" in post("queues/jobs/delete-failed", grup="x")["error"]
    assert post("queues/jobs/retry", group=group["id"]) == {"tasks": 2}
    post("queues/jobs/pause")
    [jobs] = api.get("/api/queues").json()
    assert (jobs["queued"], jobs["paused"], post("queues/jobs/purge")) == (4, True, {"tasks": 4})
    assert post("schedules/a/b/run")["id"] == api.get("/api/schedules").json()[0]["last_task_id"]
    assert (
        sum(period["errors"] for period in api.get("/api/queues/jobs/activity").json()["hour"]) == 4
    )
    assert [
        api.post(f"/api/{p}").status_code
        for p in ("schedules/x/run", "tasks/x/cancel", "queues/jobs/drop")
    ] == [404, 404, 400]
    assert "/api/queues/{queue}/tasks" in api.get("/openapi.json").json()["paths"]


def test_metrics_have_counts_outcomes_and_histograms(api, client, child):
    client.add_tasks("jobs", range(5))
    child.succeed(child.claim(3))
    child.settle(child.claim(), "fail")
    families = text_string_to_metric_families(api.get("/metrics").text)
    found = {(s.name, *sorted(s.labels.values())): s.value for f in families for s in f.samples}
    assert (
        found["conqueue_tasks", "jobs", "queued"] == found["conqueue_tasks", "failed", "jobs"] == 1
    )
    assert found["conqueue_outcomes_total", "jobs", "succeeded"] == 3
    assert (
        found["conqueue_wait_seconds_count", "jobs"]
        == found["conqueue_run_seconds_bucket", "+Inf", "jobs"]
        == 4
    )
    assert 0 < found["conqueue_oldest_wait_seconds", "jobs"] < 60


def test_markup_and_escapes_are_shown_as_text(api, client, child):
    task = client.add_task("jobs", NASTY, task_id='<script>"/..', key=NASTY, meta={NASTY: NASTY})
    error = describe_error("<script>", NASTY, NASTY)
    for verb in ("retry", "fail"):
        child.settle(child.claim(), verb, body=error)
    client.add_schedule("<script>", every=60, queue="jobs")
    for path, query in [
        ("/", {}),
        ("/failures", {}),
        ("/schedules", {}),
        ("/queue", {"name": "jobs", "status": "failed"}),
        ("/task", {"id": task.id}),
        ("/search", {"q": "<script>", "queue": ""}),
        ("/task", {"id": NASTY}),
    ]:
        text = api.get(path, params=query, headers=PAGE).text
        assert ("&lt;script&gt;" in text, "<script>" in text, "\x1b" in text) == (
            True,
            False,
            False,
        ), path


def test_a_raw_push_shows_with_its_bytes(api, client, redis_server):
    redis_server.connection.rpush("conqueue:raw", b"\xff{")
    [task] = client.queue("raw").tasks()
    assert "\\xff{" in api.get("/task", params={"id": task.id}, headers=PAGE).text


def test_the_password_is_in_no_page_or_error(app, api, redis_server):
    app.reconfigure(REDIS_URL=f"redis://someone:hunter2@{redis_server.address}")
    for answer in (api.get("/", headers=PAGE), api.get("/api/queues"), api.get("/metrics")):
        assert (
            answer.status_code,
            "refused the login" in answer.text,
            "hunter2" in answer.text,
        ) == (503, True, False)
