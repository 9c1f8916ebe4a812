"""Messages, streams and groups in the JSON API."""

import httpx
import pytest

from conqueue import current_task
from tests.support.waiting import wait_until

FORGED = "two\n\nid: 99\ndata: <script>"
SERVER = """
    import socket
    import uvicorn

    listener = socket.create_server(("127.0.0.1", 0))
    print(f"Serving at http://127.0.0.1:{listener.getsockname()[1]} ", flush=True)
    web = Conqueue(Configuration).web()
    uvicorn.Server(uvicorn.Config(web, log_level="warning")).run([listener])
"""


def echo(count):
    me = current_task()
    for _ in range(count):
        me.emit(me.step("say", str, me.receive("say")))
    if count == 1:
        raise ValueError


def test_messages_are_sent_and_the_stream_resumes_from_an_id(project, api, client):
    task = client.add_task("jobs", 2, task_id="a/b")
    sent = [
        api.post("/api/tasks/a/b/send", json={"name": "say", "data": "one", "id": 1}) for _ in "ab"
    ]
    assert [one.json() for one in sent] == [{"is_new": True}, {"is_new": False}]
    api.post("/api/tasks/a/b/send", data={"name": "say", "data": FORGED, "id": ""})
    project.drain({"jobs": echo})
    second = 'id: 2\ndata: "two\\n\\nid: 99\\ndata: <script>"\n\n'
    whole = api.get("/api/tasks/a/b/stream")
    assert whole.headers["content-type"].startswith("text/event-stream")
    assert whole.text == 'id: 1\ndata: "one"\n\n' + second
    assert api.get("/api/tasks/a/b/stream?after=0", headers={"Last-Event-ID": "1"}).text == second
    assert api.get("/api/tasks/a/b/stream?after=2").status_code == 204
    assert api.get(f"/api/tasks/{task.id}").json()["steps"][0]["value"] == "one"
    assert api.post("/api/tasks/a/b/send", json={"name": "say"}).status_code == 409


@pytest.mark.parametrize(
    ("method", "path", "body", "status", "words"),
    [
        ("POST", "nobody/send", {"name": "a"}, 404, "no task"),
        ("POST", "task/send", {"data": 1}, 400, "A message's name"),
        ("POST", "task/send", {"name": "a", "value": 1}, 400, "Unknown field 'value'"),
        ("POST", "task/retry", {"from": "a"}, 400, "Unknown field 'from'"),
        ("GET", "nobody/stream", None, 404, "no task"),
        ("GET", "task/stream?after=-1", None, 400, "after is -1"),
    ],
)
def test_a_bad_request_names_its_cause(api, client, method, path, body, status, words):
    client.add_task("jobs", 1, task_id="task")
    answer = api.request(method, f"/api/tasks/{path}", json=body)
    assert (answer.status_code, words in answer.json()["error"]) == (status, True), answer.text


def test_a_retry_takes_a_step_and_a_group_can_be_read(project, api, client):
    with client.group() as group:
        body = {"data": 1, "group": group.id, "retries": 0}
        task = client.handle(api.post("/api/queues/jobs/tasks", json=body).json()["id"])
    task.send("say", "one")
    project.drain({"jobs": echo})
    assert api.get(f"/api/groups/{group.id}").json()["failed"] == 1
    assert api.get("/task", params={"id": group.id}).status_code == 200
    assert api.post(f"/api/tasks/{task.id}/retry", json={"from_step": "say"}).json()["done"]
    assert task.info().steps == []
    task.send("say", "two")
    project.drain({"jobs": echo})
    again = 'event: attempt\ndata: 2\n\nid: 2\ndata: "two"\n\n'
    assert api.get(f"/api/tasks/{task.id}/stream?after=1").text == again


def test_events_come_as_they_are_emitted(project, client):
    server = project.start_script(SERVER, WEB_TOKEN="a-token")
    address = wait_until(lambda: server.output.partition("Serving at ")[2].partition(" ")[0])
    task = client.add_task("jobs", 2)
    project.start_worker({"jobs": echo})
    url, login = f"{address}/api/tasks/{task.id}/stream", ("", "a-token")
    with httpx.stream("GET", url, auth=login, timeout=20, trust_env=False) as answer:
        data = (line for line in answer.iter_lines() if line.startswith("data: "))
        for word in ("one", "two"):
            task.send("say", word)
            assert next(data) == f'data: "{word}"'
        assert [*data] == []
