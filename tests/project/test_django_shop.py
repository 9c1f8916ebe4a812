"""examples/django_site, on PostgreSQL, with a real web server and a real worker."""

import json
import shutil
from contextlib import suppress

import httpx
import psycopg
import pytest

from conqueue import Conqueue
from tests.support.django_site import Site
from tests.support.mock_sentry import MockSentry
from tests.support.project import ROOT
from tests.support.redis_server import reserve_port
from tests.support.waiting import wait_until

pytestmark = [pytest.mark.timeout(300), pytest.mark.xdist_group("django")]


@pytest.fixture
def shop(django_python, start_program, redis_server, database_url, tmp_path):
    folder = shutil.copytree(ROOT / "examples/django_site", tmp_path / "site")
    places = {"CONQUEUE_REDIS_URL": redis_server.url, "DATABASE_URL": database_url}
    return Site(folder, django_python, start_program, **places, SENTRY_DSN="")


@pytest.fixture
def sentry(shop):
    with MockSentry() as sentry:
        shop.environment |= {"SENTRY_DSN": sentry.dsn, "no_proxy": "*"}
        yield sentry


@pytest.fixture
def web(shop, sentry):
    def answers():
        assert server.is_running(), server.output
        with suppress(httpx.TransportError):
            return web.get("/tasks").is_success

    shop.manage("migrate")
    with reserve_port() as reservation:
        address = f"127.0.0.1:{reservation.getsockname()[1]}"
        server = shop.start("runserver", "--noreload", address)
        with httpx.Client(base_url=f"http://{address}", trust_env=False, timeout=20) as web:
            wait_until(answers, timeout=40)
            yield web


def test_its_own_tests_pass_and_its_migrations_are_whole(shop):
    assert "Ran 4 tests" in shop.manage("test", "--noinput")
    shop.manage("makemigrations", "--check")


def test_orders_run_with_their_logs_mail_errors_and_rows(shop, web, sentry, redis_server):
    client = Conqueue(REDIS_URL=redis_server.url).client()
    for card, trace in (("good", "a"), ("offline", "b")):
        headers = {"X-Request-ID": card, "sentry-trace": f"{trace * 32}-{'c' * 16}"}
        fields = {"email": "buyer@example.org", "item": "lamp", "card": card}
        assert web.post("/orders", data=fields, headers=headers).status_code == 201
    assert statuses(web) == [("charge", "added")] * 2

    worker = shop.start("conqueue_worker")
    wait_until(client.schedules, timeout=30)
    assert client.run_schedule("cancel unpaid").result(timeout=20) == 0
    # As a set, since the schedule also fires if the test runs on the hour.
    ended = {("charge", "failed")} | {
        (name, "succeeded") for name in ("charge", "send_receipt", "cancel_unpaid")
    }
    wait_until(lambda: set(statuses(web)) == ended, timeout=30)
    assert worker.stop() == 0
    assert len([row for row in statuses(web) if row[0] != "cancel_unpaid"]) == 3
    assert [web.get(f"/orders/{number}").json()["status"] for number in (1, 2)] == [
        "paid",
        "unpaid",
    ]

    lines = [json.loads(line) for line in worker.output.splitlines() if line.startswith('{"')]
    own = [(line["event"], line["request_id"]) for line in lines if "order" in line]
    assert own == [("charged", "good"), ("receipt sent", "good")]
    failures = [line for line in lines if "failed on attempt" in line["event"]]
    assert [(line["level"], line["request_id"]) for line in failures] == [
        (level, "offline") for level in ("error", "warning", "error")
    ]

    assert worker.output.count("To: buyer@example.org") == 1
    _, to_admins = worker.output.split("To: ops@example.org")
    assert "in charge" in to_admins and "The payment provider does not answer." in to_admins

    assert [
        (event["tags"]["task.failure"], event["tags"]["task.id"], trace_of(event))
        for event in sentry.events
    ] == [(which, failures[0]["task_id"], "b" * 32) for which in ("first", "last")]


def test_an_order_needs_its_outbox_but_no_redis(web, redis_server, database_url):
    redis_server.stop()
    fields = {"email": "buyer@example.org", "item": "lamp", "card": "good"}
    assert web.post("/orders", data=fields).status_code == 201
    with psycopg.connect(database_url) as database:
        database.execute("DROP TABLE conqueue_outbox")
    assert web.post("/orders", data=fields).status_code == 500
    assert (web.get("/orders/2").status_code, statuses(web)) == (404, [("charge", "added")])


def statuses(web):
    rows = web.get("/tasks").json()["tasks"]
    return [(row["name"].removeprefix("shop.tasks."), row["status"]) for row in rows]


def trace_of(event):
    return event["contexts"]["trace"]["trace_id"]
