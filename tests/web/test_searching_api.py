"""Searches and changes to many tasks, through the JSON API."""

import pytest

from conqueue.lib.http_tasks import REQUEST
from conqueue.lib.outcomes import describe_error
from conqueue.testing.contract.driver import Driver
from conqueue.testing.contract.test_searching import a_moment_between


@pytest.fixture
def child(app):
    return Driver(app, "worker.1")


def test_a_search_gives_next_until_it_has_seen_all(api, client):
    tasks = client.add_tasks("jobs", [{"order": number} for number in range(2100)])
    late = client.add_call("other", {"type": "f", "params": {"order": 2050}}, delay=60)
    for path, name, expected in [
        ("/api/queues/jobs/tasks", "after", [tasks[2050].id]),
        ("/api/tasks", "next", [late.id, tasks[2050].id]),
    ]:
        answers = [{"next": "", "tasks": []}]
        while (after := answers[-1]["next"]) is not None:
            query = {"search": "order 2050", "status": "", "type": "", name: after}
            answers.append(api.get(path, params=query).json())
        assert [task["id"] for one in answers for task in one["tasks"]] == expected
        assert all(one["looked_at"] >= 1000 for one in answers[1:-1])
        assert sum(one["looked_at"] for one in answers[1:]) == 2099 + len(expected)
    [found] = api.get("/api/tasks?search=&type=f&status=scheduled").json()["tasks"]
    assert found == api.get("/api/queues/other/tasks?status=scheduled").json()[0]


def test_a_search_that_makes_no_sense_is_refused(api):
    for query in ("search=a&after=zz", "search=a&status=odd", "search=a&group=g", "type=f"):
        assert api.get(f"/api/queues/jobs/tasks?{query}").status_code == 400
    assert api.get("/api/tasks").status_code == 400


def test_tasks_are_changed_by_id(api, client, child):
    ids = [task.id for task in client.add_tasks("jobs", range(4), delay=60)]

    def change(action, some):
        return api.post(f"/api/tasks/{action}", json={"ids": some})

    assert [api.post(f"/api/tasks/{ids[0]}/run-now").json()["done"] for _ in "12"] == [True, False]
    assert change("run-now", [*ids[:2], "gone"]).json() == {"tasks": 1}
    child.settle(child.claim(2), "fail")
    assert change("retry", ids[:1]).json() == change("delete", ids).json() == {"tasks": 1}
    assert change("cancel", ids[3:]).json() == {"tasks": 1}
    assert [t["id"] for t in api.get("/api/queues/jobs/tasks?status=cancelled").json()] == ids[3:]
    assert [change("cancel", bad).status_code for bad in (None, ids[0], [None], [[]])] == [400] * 4


def test_a_queue_is_changed_until_a_moment(api, client, child):
    client.add_task("jobs", 1)
    until = a_moment_between(child.store).isoformat()
    client.add_task("jobs", 2)
    for bad in ("", None, "soon", "2030-01-31T07:00", 7):
        assert api.post("/api/queues/jobs/purge", json={"until": bad}).status_code == 400
    assert api.post("/api/queues/jobs/purge", json={"until": until}).json() == {"tasks": 1}


def test_the_password_of_an_http_task_is_masked(api, client, child):
    url = "https://ann:hunter2@app.example/x"
    task = client.add_call("jobs", {"type": REQUEST, "params": {"url": url}})
    child.settle(child.claim(), "fail", body=describe_error("E", f"no answer from {url}"))
    for path in (f"tasks/{task.id}", "queues/jobs/tasks?status=failed", "tasks?search=ann"):
        assert "ann:***@" in (text := api.get(f"/api/{path}").text) and "hunter2" not in text
    assert "hunter2" not in api.get("/api/queues/jobs/failures").text
    assert api.get(f"/api/tasks/{client.add_task('jobs', url).id}").json()["data"] == url
