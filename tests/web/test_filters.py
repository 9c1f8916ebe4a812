from tests.cli.conftest import give_up


def test_a_blank_filter_does_not_mean_every_task(api, client, project, redis_server):
    client.add_tasks("jobs", ["one", "two"])
    project.drain({"jobs": give_up}, REDIS_URL=redis_server.url, POOLSIZE_PER_WORKER=1)
    filters = [
        ("purge", "status"),
        ("retry", "error"),
        ("retry", "group"),
        ("delete-failed", "group"),
    ]

    for action, field in filters:
        for value in (None, False, ""):
            answer = api.post(f"/api/queues/jobs/{action}", json={field: value})
            assert answer.status_code == 400, (action, field, value)
            assert answer.json()["error"].startswith(f"{field} is {value!r}")

    assert client.queue("jobs").stats().failed == 2
    assert api.post("/api/queues/jobs/delete-failed").json() == {"tasks": 2}
