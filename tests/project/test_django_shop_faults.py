"""examples/django_site adds one mail task for each committed order, whatever dies meanwhile."""

import random
import shutil
import signal
import time
from collections import Counter

import psycopg
import pytest

from conqueue import Conqueue
from tests.support.django_site import Site
from tests.support.postgres import PostgresServer
from tests.support.project import ROOT
from tests.support.redis_server import RedisServer
from tests.support.waiting import wait_until

pytestmark = [pytest.mark.timeout(300), pytest.mark.xdist_group("django")]

RESULT_TTL = 1
# A kill may repeat an attempt or an ending's hook, but a task ends once, and so at one time.
NOTE_ENDINGS = """
from django.tasks import task_backends

@task_backends["default"].app.on("task_ended")
def note_ending(info):
    if info.type == "shop.tasks.send_receipt":
        with open("mail_tasks.txt", "a") as file:
            file.write(f"{info.data['args'][0]} {info.id} {info.ended_at.isoformat()}\\n")
"""
BUYERS = """
import os, random, signal, time
from pathlib import Path
from django.db import connection, transaction
from django.test import RequestFactory
from shop.views import place_order

def order(card):
    fields = {"email": "buyer@example.org", "item": "lamp", "card": card}
    assert place_order(RequestFactory().post("/orders", fields)).status_code == 201

def buy():
    # Kills from outside would nearly all come in the pause, so it also dies at a statement or
    # straight after a commit.
    def die_at_times():
        if random.random() < 0.02:
            os.kill(os.getpid(), signal.SIGKILL)
    connection.execute_wrappers.append(lambda run, *call: die_at_times() or run(*call))
    while True:
        with transaction.atomic():
            transaction.on_commit(lambda: [die_at_times() for _ in range(5)])
            order(card := random.choice(["good", "good", "rolled back"]))
            time.sleep(random.uniform(0, 0.15))
            transaction.set_rollback(card == "rolled back")

def keep_killing_buyers():
    # A first order loads so much that most buyers would be killed before they had placed it.
    with transaction.atomic():
        order("rolled back")
        transaction.set_rollback(True)
    connection.close()
    while not Path("enough").exists():
        if not (pid := os.fork()):
            try:
                buy()
            finally:
                os._exit(1)
        time.sleep(random.uniform(0.05, 0.5))
        os.kill(pid, signal.SIGKILL)
        os.waitpid(pid, 0)

def commit_late():
    with transaction.atomic():
        order("late")
        while not Path("commit").exists():
            time.sleep(0.02)
"""
# It leaves rows as a relay does that dies after its call to Redis.
KEEP_ROWS = """
CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE ''kept''; END';
CREATE TRIGGER keep BEFORE DELETE ON conqueue_outbox EXECUTE FUNCTION refuse()
"""


class CrashingPostgres(PostgresServer):
    def crash_and_restart(self):
        self._server.send_signal(signal.SIGQUIT)  # its immediate shutdown, with no checkpoint
        self._server.wait(60)
        self._log.write_text("")
        _, _, _, *arguments = self._server.args
        self._server = self._start("postgres", *arguments)
        wait_until(self._is_ready, timeout=60)


@pytest.fixture
def postgres():
    with CrashingPostgres() as server:
        yield server


@pytest.fixture
def redis_server(tmp_path_factory):
    durable = ["--appendonly", "yes", "--appendfsync", "always"]
    with RedisServer(tmp_path_factory.mktemp("redis"), *durable) as server:
        yield server


class Shop(Site):
    def query(self, statement):
        """The first column. It connects each time, since the server may have restarted."""
        with psycopg.connect(self.environment["DATABASE_URL"]) as database:
            cursor = database.execute(statement)
            return [row[0] for row in cursor] if cursor.description else None

    def orders(self, condition="true"):
        return self.query(f"SELECT id FROM shop_order WHERE {condition}")

    def mail_tasks(self):
        """The order's number and the task's id, for each that has ended."""
        lines = (self.folder / "mail_tasks.txt").read_text().split("\n")[:-1]
        return [(int(number), task_id) for number, task_id, _ in map(str.split, set(lines))]

    def ended_but_in_the_outbox(self):
        ended = {task_id for _, task_id in self.mail_tasks()}
        return ended.intersection(self.query("SELECT task_id FROM conqueue_outbox"))

    def wait_for_mail(self, count):
        goal = len(self.mail_tasks()) + count
        wait_until(lambda: len(self.mail_tasks()) >= goal, timeout=60)

    def start_buyers(self, function):
        return self.start("shell", "--no-imports", "-c", f"import buyers; buyers.{function}()")


@pytest.fixture
def shop(django_python, start_program, redis_server, database_url, tmp_path):
    folder = shutil.copytree(ROOT / "examples/django_site", tmp_path / "site")
    places = {"CONQUEUE_REDIS_URL": redis_server.url, "DATABASE_URL": database_url}
    shop = Shop(folder, django_python, start_program, **places, SENTRY_DSN="")
    shop.set(f"OPTIONS.update(RESULT_TTL={RESULT_TTL}, LEASE_SECONDS=3, POOLSIZE_PER_WORKER=1)")
    shop.set("OPTIONS.update(CRASH_RETRIES=20, SCHEDULES={})")
    shop.add("shop/tasks.py", NOTE_ENDINGS)
    shop.add("buyers.py", BUYERS)
    (folder / "mail_tasks.txt").touch()
    shop.manage("migrate")
    return shop


def test_committed_orders_and_mail_tasks_match_one_to_one(shop, postgres, redis_server):
    client = Conqueue(REDIS_URL=redis_server.url).client()
    workers = [shop.start("conqueue_worker") for _ in range(2)]

    # The first order commits after later ones have had their mail.
    late = shop.start_buyers("commit_late")
    wait_until(lambda: shop.query("SELECT is_called FROM shop_order_id_seq")[0], timeout=60)
    buyers = [shop.start_buyers("keep_killing_buyers") for _ in range(2)]
    shop.wait_for_mail(10)
    (shop.folder / "commit").touch()
    assert late.wait() == 0

    for _ in range(6):
        workers.pop(0).kill_all()  # the elder, which is the likelier to lead the relay
        workers.append(shop.start("conqueue_worker"))
        shop.wait_for_mail(random.randint(5, 15))

    postgres.crash_and_restart()
    shop.wait_for_mail(10)

    # Rows outlast their tasks' results, their relays and an outage of Redis.
    shop.query(KEEP_ROWS)
    wait_until(lambda: len(shop.ended_but_in_the_outbox()) >= 5, timeout=60)
    redis_server.kill()
    workers.pop(0).kill_all()
    back_at, placed = time.monotonic() + 3 * RESULT_TTL, len(shop.orders())
    wait_until(lambda: time.monotonic() > back_at and len(shop.orders()) > placed + 5)
    redis_server.start()
    workers.append(shop.start("conqueue_worker"))
    shop.wait_for_mail(10)
    shop.query("DROP TRIGGER keep ON conqueue_outbox")

    (shop.folder / "enough").touch()
    assert [buyer.wait() for buyer in buyers] == [0, 0]
    # Each order is charged again, some while the first charge runs and some long after it.
    again = shop.shell("len([charge.enqueue(order.pk) for order in Order.objects.all()])")
    wait_until(lambda: is_idle(shop, client), timeout=90)
    assert [worker.stop() for worker in workers] == [0, 0]

    orders, mail_tasks = shop.orders(), shop.mail_tasks()
    assert Counter(number for number, _ in mail_tasks) == Counter(orders)
    assert shop.orders("card = 'late'") == [min(orders)]
    assert shop.orders("card = 'rolled back' OR status != 'paid'") == []
    # The second charges would make up for a lost one, so the first are counted.
    rows = "SELECT id FROM shop_taskrow WHERE status = 'succeeded' AND name = 'shop.tasks.{}'"
    assert len(shop.query(rows.format("charge"))) == len(orders) + again
    assert sorted(shop.query(rows.format("send_receipt"))) == sorted(id for _, id in mail_tasks)
    assert shop.query("SELECT id FROM shop_taskrow WHERE status != 'succeeded'") == []


def is_idle(shop, client):
    """A charge has only two retries, so this does what an admin would after a long restart."""
    client.queue("default").retry_failed(error="OperationalError")
    if shop.query("SELECT id FROM shop_taskrow WHERE status = 'added'"):
        return False
    is_relayed = not shop.query("SELECT seq FROM conqueue_outbox")
    return is_relayed and not any(s.queued + s.running + s.scheduled for s in client.stats())
