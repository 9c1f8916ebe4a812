"""HTTP tasks, against local mocks."""

import base64
import itertools
import json
import time
from contextlib import ExitStack

import httpx
import psutil
import pytest
from standardwebhooks import Webhook

from conqueue import ConfigError, TaskFailed
from tests.support.mock_site import MockSite
from tests.support.waiting import wait_until

SECRET = "whsec_" + base64.b64encode(b"k" * 24).decode()


@pytest.fixture
def site(project):
    with MockSite() as site:
        project.configure(
            HTTP_ALLOWED_HOSTS=[site.host], RETRY_BACKOFF=(0, 0), POOLSIZE_PER_WORKER=1
        )
        yield site


@pytest.fixture
def add(project, site):
    def add(params="hello!", url=None, callback=None, **options):
        urls = (url or f"{site.url}/work", callback or f"{site.url}/done")
        return project.client().add_http_task(urls[0], params, urls[1], **options)

    return add


@pytest.mark.parametrize("params", ["héllo & =!", {"list": [1, None]}], ids=["form", "json"])
def test_the_work_and_then_its_answer_are_posted_and_signed(project, site, add, params):
    site.answer("/work", (201, {"X-Feed": "1", "Set-Cookie": "a=b"}, "déjà".encode()))
    task = add(params)
    project.drain((), HTTP_SIGNING_SECRET=SECRET)
    work, done = site.requests
    request = {"url": f"{site.url}/work", "params": params, "callback": f"{site.url}/done"}
    read = (lambda value: value) if done.is_json else json.loads
    assert (work.fields, work.is_json, done.is_json) == (request, *[isinstance(params, dict)] * 2)
    assert (done.fields["body"], done.fields["task"], read(done.fields["status"])) == (
        "déjà",
        task.id,
        201,
    )
    assert (read(done.fields["request"]), read(done.fields["headers"])["x-feed"]) == (request, "1")
    assert (task.result()["body"], task.info().key, done.headers["Cookie"]) == (
        "déjà",
        "127.0.0.1",
        None,
    )
    for sent in site.requests:
        Webhook(SECRET).verify(sent.body, dict(sent.headers), json_parse=False)


@pytest.mark.not_on_a_cluster("it is about bytes")
@pytest.mark.parametrize(
    "content", ["café".encode("latin-1"), bytes(range(256)) * 40_000], ids=["latin-1", "10 MB"]
)
def test_an_answer_that_is_not_utf_8_arrives_whole(project, site, add, content):
    site.answer("/work", (200, {}, content))
    add({})
    project.drain(())
    fields = site.wait_for("/done").fields
    assert (fields["body_encoding"], base64.b64decode(fields["body"])) == ("base64", content)


def test_retries_honour_retry_after_and_a_broken_callback_repeats_no_work(project, site, add):
    site.answer("/work", (500, {}, b""), (429, {"Retry-After": "1"}, b""), (200, {}, b"done"))
    site.answer("/done", (503, {}, b""), (408, {}, b""), (200, {}, b""))
    add()
    project.start_worker(())
    assert site.wait_for("/done", count=3).fields["body"] == "done"
    _, refused, last = site.to("/work")
    assert last.at - refused.at >= 1


@pytest.mark.parametrize(("status", "attempts"), [(404, 1), (502, 3)])
def test_the_callback_gets_a_final_failure(project, site, add, status, attempts):
    site.answer("/work", (status, {}, b"no"))
    task = add({}, retries=2)
    project.drain(())
    [done] = site.to("/done")
    assert (done.fields["status"], done.fields["body"], task.status()) == (status, "no", "failed")
    assert len(site.to("/work")) == attempts


@pytest.mark.parametrize("way", ["url", "callback", "redirect"])
def test_a_host_that_is_not_allowed_gets_no_request(project, site, add, way):
    with MockSite() as other:
        site.answer("/work", (307, {"Location": other.url}, b""))
        task = add(**{way: other.url} if way != "redirect" else {})
        project.drain(())
        assert other.requests == []
    with pytest.raises(TaskFailed, match=f"{other.host} is not in HTTP_ALLOWED_HOSTS"):
        task.result()
    assert len(site.to("/work")) == (way == "redirect")
    assert all("HTTP_ALLOWED_HOSTS" in done.fields["error"] for done in site.to("/done"))


@pytest.mark.not_on_a_cluster("it is about HTTP alone")
@pytest.mark.parametrize("moved", [301, 308])
def test_redirects_within_the_allowed_hosts_are_followed(project, site, add, moved):
    site.answer("/work", (moved, {"Location": "/moved"}, b""))
    site.answer("/moved", (303, {"Location": "/result"}, b""))
    site.answer("/result", (302, {"Location": "/result/"}, b""))
    add()
    project.drain(())
    assert [(r.method, r.path) for r in site.requests[1:4]] == [
        ("POST", "/moved"),
        ("GET", "/result"),
        ("GET", "/result/"),
    ]
    assert site.requests[1].fields["params"] == "hello!"


@pytest.mark.not_on_a_cluster("it is about HTTP alone")
def test_a_login_page_does_not_pass_for_the_work(project, site, add):
    site.answer("/work", (302, {"Location": "/login?next=/work"}, b""))
    task = add({})
    project.drain(())
    with pytest.raises(TaskFailed, match=r"status is 302\..*answer 2xx or 303"):
        task.result()
    _, done = site.requests
    assert (done.fields["status"], done.fields["headers"]["location"]) == (302, "/login?next=/work")


@pytest.mark.not_on_a_cluster("it is about HTTP alone")
def test_a_webhook_id_has_no_dot_and_still_tells_tasks_apart(project, site, add):
    add(task_id="order.7")
    add(task_id="order%2E7")
    project.drain((), HTTP_SIGNING_SECRET=SECRET)
    assert {sent.headers["webhook-id"] for sent in site.to("/work")} == {"order%2E7", "order%252E7"}
    for sent in site.requests:
        Webhook(SECRET).verify(sent.body, dict(sent.headers), json_parse=False)


def trickle():
    while True:
        yield b"x"
        time.sleep(0.2)


@pytest.mark.not_on_a_cluster("it is about HTTP alone")
@pytest.mark.parametrize(
    ("body", "settings", "limit"),
    [
        (itertools.repeat(b"x" * 65536), {}, "HTTP_MAX_ANSWER_BYTES"),
        (trickle(), {"HTTP_TIMEOUT": 1}, "HTTP_TIMEOUT"),
    ],
    ids=["endless", "slow"],
)
def test_an_attempt_ends_at_the_size_or_time_limit(project, site, add, body, settings, limit):
    site.answer("/work", (200, {}, body))
    task = add(retries=0)
    project.drain((), **settings)
    assert limit in task.info().errors[0].message
    assert (
        limit in site.wait_for("/done").fields["error"],
        site.to("/done")[0].fields["status"],
    ) == (True, "0")


def test_a_concurrent_worker_reuses_its_connections(project, site):
    client = project.client()
    for number in range(200):
        client.add_http_task(f"{site.url}/work", number)
    project.drain((), CONCURRENCY=10)
    assert (len(site.requests), len({request.port for request in site.requests}) <= 10) == (
        200,
        True,
    )


def test_http_tasks_are_off_until_a_worker_allows_a_host(project, client):
    with MockSite() as site:
        with pytest.raises(ConfigError, match="HTTP_ALLOWED_HOSTS"):
            client.add_http_task(site.url)
        project.start_python("-m", "conqueue", "worker", "--allow-host", site.host)
        wait_until(lambda: _may_add(client, site))
        client.add_schedule("ping", every=0.2, url=f"{site.url}/ping", params="x")
        assert site.wait_for("/ping", count=2).fields["params"] == "x"


def _may_add(client, site):
    try:
        return client.add_http_task(site.url)
    except ConfigError:
        return None


def test_conqueue_web_takes_a_submission_with_the_token_that_it_prints(project, site):
    web = project.start_python("-m", "conqueue", "web", "--port", "0", "--allow-host", site.host)
    address, token = web.wait_for_output(r"Log in at (\S+)/login\?token=(\S+)").groups()
    fields = {"url": f"{site.url}/work", "params": "hi", "callback": f"{site.url}/done"}
    answer = httpx.post(address, data=fields, auth=("", token), trust_env=False)
    project.drain(())
    assert (answer.status_code, site.wait_for("/done").fields["task"]) == (202, answer.json()["id"])


@pytest.mark.not_on_a_cluster("it is about HTTP alone")
def test_a_login_in_a_url_goes_to_its_own_host_only(project, site, add):
    add(
        url=f"http://u:work-secret@{site.host}/work",
        callback=f"http://u:done-secret@{site.host}/done",
    )
    project.drain(())
    logins = [base64.b64decode(sent.headers["Authorization"].split()[1]) for sent in site.requests]
    assert logins == [b"u:work-secret", b"u:done-secret"]
    assert not any(b"secret" in sent.body for sent in site.requests)


@pytest.mark.not_on_a_cluster("it is about HTTP alone")
def test_connections_to_many_hosts_do_not_pile_up(project, site):
    with ExitStack() as stack:
        sites = [stack.enter_context(MockSite()) for _ in range(30)]
        worker = project.start_worker((), HTTP_ALLOWED_HOSTS=[one.host for one in sites])
        for task in [project.client().add_http_task(one.url) for one in sites]:
            task.result(timeout=20)
        [child] = worker.children()
        ports = {connection.raddr.port for connection in psutil.Process(child).net_connections()}
        assert len(ports & {one.server_port for one in sites}) <= 11


@pytest.mark.parametrize(
    ("ending", "why"),
    [
        ("expires", "expired before it could start"),
        ("is cancelled", "was cancelled"),
        ("is cancelled as it runs", "was cancelled"),
        ("loses its parent", "DependencyFailed: Its parent"),
    ],
)
def test_a_request_that_ends_outside_its_handler_calls_back(project, site, add, ending, why):
    site.answer("/work", (200, {}, trickle()))
    parent = project.client().add_task("nobody")
    options = {"expires": {"expires": 0.01}, "loses its parent": {"depends_on": parent}}
    task = add({"n": 1}, delay=60 * ("runs" not in ending), **options.get(ending, {}))
    project.start_worker(())
    if "runs" in ending:
        site.wait_for("/work")
    (task if "cancelled" in ending else parent).cancel()
    fields = site.wait_for("/done").fields
    assert (fields["task"], fields["status"], fields["request"]["params"]) == (task.id, 0, {"n": 1})
    assert why in fields["error"] and len(site.to("/done")) == 1
