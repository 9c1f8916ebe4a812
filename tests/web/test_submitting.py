import asyncio

import pytest

from conqueue import ConfigError, Conqueue
from tests.web.conftest import TOKEN

FIELDS = {
    "url": "https://app.example/work",
    "params": "é &",
    "callback": "https://app.example/done",
}


@pytest.mark.parametrize(
    "sent",
    [
        {"params": FIELDS},
        {"data": FIELDS},
        {"json": FIELDS},
        {"files": {name: (None, value) for name, value in FIELDS.items()}},
    ],
    ids=["query", "form", "json", "multipart"],
)
def test_an_http_task_comes_in_any_form(api, sent):
    answer = api.post("/", **sent)
    task = api.get(f"/api/tasks/{answer.json()['id']}").json()
    assert (answer.status_code, task["queue"], task["key"]) == (202, "http", "app.example")
    assert task["data"]["params"] == FIELDS


def test_options_work_as_text_and_as_json(api):
    options = {
        "task_id": "a/b",
        "at": "2100-01-01t00:00:00z",
        "meta": '{"a": 1}',
        "retries": "2",
        "key": "",
    }
    api.post("/", data=FIELDS | options)
    api.post(
        "/api/queues/a/b/tasks",
        content=b'\xef\xbb\xbf{"data": 36893488147419103232,\r\n'
        b'"task_id": "c", "depends_on": ["a/b"]}',
    )
    first, second = api.get("/api/tasks/a/b").json(), api.get("/api/tasks/c").json()
    assert (first["due_at"], first["meta"]) == ("2100-01-01T00:00:00Z", {"a": 1})
    assert (second["queue"], second["status"], second["data"]) == ("a/b", "waiting", 2**65)


@pytest.mark.parametrize(
    ("path", "body", "complaint"),
    [
        ("/", b"params=1", "url is None"),
        ("/", b"url=https://app.example&callback=nope", "callback is 'nope'"),
        ("/", b"url=https://app.example&params=%ff", "UTF-8"),
        ("/", b"url=https://app.example&calback=x", "did you mean 'callback'"),
        ("/api/queues/q/tasks", b'{"data": ', "not valid JSON"),
        ("/api/queues/q/tasks", b"{}", 'either "data"'),
        ("/api/queues/q/tasks", b'{"type": "f", "args": 1}', "args"),
        ("/api/queues/q/tasks", b'{"data": 1, "at": "2030-01-01T00:00"}', "naive"),
        ("/api/queues/q/tasks", b'{"data": 1, "depends_on": "nobody"}', "'nobody'"),
        ("/api/queues/a%20b/tasks", b'{"data": 1}', "queue name"),
    ],
)
def test_a_bad_submission_is_named_and_adds_nothing(api, client, path, body, complaint):
    answer = api.post(path, content=body)
    assert (answer.status_code, client.list_lengths()) == (400, {})
    assert complaint in answer.json()["error"]


def test_with_no_allowed_hosts_a_submission_names_the_setting(app, api):
    app.reconfigure(HTTP_ALLOWED_HOSTS=[])
    assert "HTTP_ALLOWED_HOSTS" in api.post("/", data=FIELDS).json()["error"]


@pytest.mark.parametrize(
    "length", [[(b"content-length", b"999999999")], []], ids=["declared", "chunked"]
)
def test_an_oversized_body_is_refused_before_it_is_all_read(app, length):
    read, sent = [], []

    async def receive():
        read.append(65536)
        return {"type": "http.request", "body": b"x" * 65536, "more_body": True}

    async def send(message):
        sent.append(message)

    headers = [(b"authorization", f"Bearer {TOKEN}".encode()), *length]
    scope = {"type": "http", "method": "POST", "path": "/", "query_string": b"", "headers": headers}
    asyncio.run(app.web()(scope, receive, send))
    assert (sent[0]["status"], sum(read) < (1 if length else 500_000)) == (413, True)


def test_everything_but_healthz_needs_the_token(stranger, client):
    assert stranger.get("/healthz").status_code == 200
    for headers in [
        {},
        {"Authorization": "Bearer wrong"},
        {"Authorization": "Basic !"},
    ]:
        for path in ("/", "/api/tasks/a", "/openapi.json", "/metrics"):
            assert stranger.get(path, headers=headers).status_code == 401
        assert stranger.post("/", data=FIELDS, headers=headers).status_code == 401
    assert client.list_lengths() == {}
    assert stranger.get("/api/tasks/a", auth=("anyone", TOKEN)).status_code == 404


@pytest.mark.parametrize(
    "headers",
    [{"Origin": "https://other.example"}, {"Origin": "null"}, {"Sec-Fetch-Site": "same-site"}],
)
def test_a_change_from_another_origin_is_refused(api, client, headers):
    assert (api.post("/", data=FIELDS, headers=headers).status_code, client.list_lengths()) == (
        403,
        {},
    )


def test_there_is_no_web_application_without_a_token(monkeypatch):
    monkeypatch.delenv("CONQUEUE_WEB_TOKEN", raising=False)
    with pytest.raises(ConfigError, match="WEB_TOKEN"):
        Conqueue().web()


@pytest.mark.parametrize("blank", ["args", "params"])
def test_a_form_gives_a_calls_arguments_as_json_text(api, client, blank):
    texts = {"args": "[1]", "params": '{"a": 1}', blank: ""}
    given = {"args": [1], "params": {"a": 1}}
    del given[blank]

    by_form = api.post("/api/queues/q/tasks", data={"type": "m.f", **texts})
    by_json = api.post("/api/queues/q/tasks", json={"type": "m.f", **given})

    assert by_form.status_code == 202, by_form.text
    one, other = (client.get_task(sent.json()["id"]).info() for sent in (by_form, by_json))
    assert one.data == other.data


def test_a_missing_parent_is_400_and_a_missing_task_404_whatever_its_id(api):
    orphan = api.post("/api/queues/q/tasks", json={"data": 1, "depends_on": ["gone"]})
    assert orphan.status_code == 400
    assert api.get("/api/tasks/depends_on names").status_code == 404


@pytest.mark.parametrize(
    "sent",
    [
        {"json": {"data": 1, "priority": 7, "unique": "doc", "debounce": [60, 90]}},
        {"data": {"data": "1", "priority": "7", "unique": "doc", "debounce": "[60, 90]"}},
        {"data": {"data": "1", "priority": "7", "unique": "doc", "debounce": "60"}},
    ],
)
def test_priority_and_debounce_come_in_any_form(api, sent):
    first, last = (api.post("/api/queues/jobs/tasks", **sent).json()["id"] for _ in range(2))
    task = api.get(f"/api/tasks/{first}").json()
    assert (last, task["status"], task["priority"]) == (first, "scheduled", 7)


@pytest.mark.parametrize("field", [{"priority": 101}, {"debounce": 2}, {"transaction": True}])
def test_a_wrong_way_to_add_is_named(api, field):
    answer = api.post("/api/queues/jobs/tasks", json={"data": 1} | field)
    assert (answer.status_code // 100, next(iter(field)) in answer.text) == (4, True)
