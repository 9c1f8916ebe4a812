"""OUTBOX, with which each add joins Django's transaction, and priorities with and without it."""

import pytest

from tests.support.waiting import wait_until

pytestmark = [pytest.mark.timeout(300), pytest.mark.xdist_group("django")]

TASKS = """
from django.db import connections
from django.tasks import task_backends

app = task_backends["default"].app

@task
def note(word):
    with open("notes.txt", "a") as file:
        print(word, file=file)

@app.task
def own_note(word):
    note.call(word)

def notes():
    with open("notes.txt", "a+") as file:
        file.seek(0)
        return file.read().split()

def rows(alias="default"):
    from conqueue.contrib.django.models import OutboxRow
    return OutboxRow.objects.using(alias).count()
"""
VIEWS = """
from django.http import HttpResponse
from django.urls import path
from shop.tasks import note

def view(request, word):
    note.enqueue(word)
    assert word != "broken"
    return HttpResponse()

urlpatterns = [path("<word>", view)]
"""
OWN_TESTS = """
from django.db import transaction
from django.test import TestCase, TransactionTestCase
from conqueue.contrib.django import options
from conqueue.testing import adrain, drain, in_memory
from shop.tasks import *

class Checks:
    def setUp(self):
        self.enterContext(in_memory(app))

    def test_tasks_that_tasks_add(self):
        result = pass_on.enqueue(1)
        self.assertEqual((rows(), pass_on.get_result(result.id)), (1, result))
        self.assertEqual((drain(app), rows()), (2, 0))
        result.refresh()
        self.assertEqual(echo.get_result(result.return_value).return_value, 1)

    def test_a_rollback(self):
        with transaction.atomic():
            echo.enqueue()
            transaction.set_rollback(True)
        self.assertEqual(drain(app), 0)

    def test_a_group(self):
        with app.client().group() as group:
            options(echo, group=group).enqueue()
        self.assertEqual(drain(app), 1)

    async def test_in_a_coroutine(self):
        result, own = await echo.aenqueue(1), await own_note.aenqueue("a")
        self.assertEqual((await sync_to_async(rows)(), await own.status()), (2, "waiting"))
        self.assertEqual(await adrain(app), 2)
        await result.arefresh()
        self.assertEqual((result.return_value, await own.result()), (1, None))

class Uncommitted(Checks, TestCase): ...

class Committed(Checks, TransactionTestCase): ...
"""


@pytest.fixture
def site(site):
    site.set("OPTIONS['OUTBOX'] = 'default'")
    site.add("shop/tasks.py", TASKS)
    return site


@pytest.fixture(params=["postgres", "sqlite"])
def unmigrated(site, request):
    if request.param == "postgres":
        site.use_postgres(request.getfixturevalue("database_url"))
    return site


@pytest.fixture
def migrated(unmigrated):
    unmigrated.manage("migrate")
    return unmigrated


def test_a_task_is_added_if_and_only_if_its_transaction_commits(migrated):
    migrated.set("DATABASES['default']['ATOMIC_REQUESTS'] = True")
    migrated.set("ROOT_URLCONF, ALLOWED_HOSTS = 'shop.views', ['testserver']")
    migrated.add("shop/views.py", VIEWS)
    notes, left, lost, *refusals = migrated.shell("""
        from asgiref.sync import async_to_sync
        from django.test import Client

        async def add_in_a_coroutine(word):
            await note.aenqueue(f"async-{word}")
            await options(note, expires=600).aenqueue(f"options-{word}")
            await own_note.aenqueue(f"own-{word}")

        note.enqueue("bare")
        with transaction.atomic():
            note.enqueue("committed")
            with transaction.atomic():
                note.enqueue("savepoint")
                transaction.set_rollback(True)
            async_to_sync(add_in_a_coroutine)("committed")
            assert not any(queue.queued for queue in client.stats())
        with transaction.atomic(), client.group() as group:
            lost = note.enqueue("rolled-back")
            async_to_sync(add_in_a_coroutine)("rolled-back")
            options(note, transaction=False).enqueue("direct")
            refusals = [refusal(options(note, group=group).enqueue, "refused")]
            refusals += [refusal(options(note, transaction=True).enqueue, "refused")]
            transaction.set_rollback(True)
        with client.group() as group:
            options(note, group=group).enqueue("member")
        web = Client(raise_request_exception=False)
        assert [web.get(path).status_code for path in ("/served", "/broken")] == [200, 500]
        work()
        [notes(), rows(), refusal(lost.refresh), *refusals]
    """)
    committed = ["committed", "async-committed", "options-committed", "own-committed"]
    assert (notes, left) == (["direct", "member", "bare", *committed, "served"], 0)
    assert lost.startswith("TaskResultDoesNotExist")
    assert "A member of a group" in refusals[0] and "leave it out" in refusals[1]


def test_a_result_is_the_same_before_and_after_the_relay(migrated):
    found = migrated.shell("""
        tomorrow = timezone.now() + timedelta(days=1)
        announced = []
        task_enqueued.connect(lambda task_result, **_: announced.append(task_result.id), weak=False)
        with transaction.atomic():
            now = echo.enqueue((1, 2))
            later = echo.using(run_after=tomorrow, priority=-3, queue_name="mail").enqueue(value=1)
            assert [now, later] == [fresh(now), fresh(later)]
        first, merged = (options(echo, unique="u").enqueue(word) for word in ("first", "second"))
        added = [now, later, first, merged]
        assert added == list(map(fresh, added)) and announced == [one.id for one in added]

        async def read_in_a_coroutine():
            return [await echo.aget_result(now.id), fresh(now)]
        assert asyncio.run(read_in_a_coroutine()) == [now, now]

        before = [one.enqueued_at for one in added]
        assert all(before) and {one.status for one in added} == {"READY"}
        work()
        [one.refresh() for one in added]
        assert [one.enqueued_at for one in added] == [*before[:3], before[2]]
        assert later == fresh(later) and fresh(merged).id == first.id != merged.id
        [now.return_value, later.status, first.return_value, merged.return_value]
    """)
    assert found == [[1, 2], "READY", "first", "first"]


def test_tasks_are_added_while_redis_is_down(migrated, redis_server):
    migrated.set("BACKEND['QUEUES'] = []")
    redis_server.stop()
    migrated.shell("""
        note.enqueue("first")
        note.using(queue_name="mail").enqueue("second")
        None
    """)
    redis_server.start()
    assert migrated.shell("work('default', 'mail')\nnotes()") == ["first", "second"]


def test_only_the_named_database_has_a_say(unmigrated):
    unmigrated.set("""
        DATABASES["orders"] = DATABASES["default"]
        DATABASES["default"] = {"ENGINE": "django.db.backends.sqlite3", "NAME": "other.sqlite3"}
        OPTIONS["OUTBOX"] = "orders"
    """)
    unmigrated.manage("migrate", "--database", "orders")
    found = unmigrated.shell("""
        for alias in ("default", "orders"):
            with transaction.atomic(alias):
                note.enqueue(alias)
                transaction.set_rollback(True, alias)
        waiting = client.outbox().waiting
        work()
        [waiting, notes(), rows("orders")]
    """)
    assert found == [1, ["default"], 0]


def test_a_missing_table_names_the_fix(unmigrated):
    fix = "has no table conqueue_outbox. Run `python manage.py migrate`."
    refusals = unmigrated.shell("[refusal(echo.enqueue), refusal(echo.get_result, 'a')]")
    assert [fix in refusal for refusal in refusals] == [True, True]
    assert fix in unmigrated.manage("conqueue_worker", "--burst", status=3)


def test_the_migration_is_whole_and_a_wrong_setting_is_reported(site):
    assert "No changes detected" in site.manage("makemigrations", "--check")
    for wrong in ("'defualt'", "True"):
        site.set(f"OPTIONS['OUTBOX'] = {wrong}")
        fix = f"OUTBOX is {wrong}; set it to a name in DATABASES: 'default'."
        assert fix in site.manage("check", status=1)
    site.set("OPTIONS.update(OUTBOX='default', OUTBOX_URL='sqlite:///other.db')")
    assert "either OUTBOX or OUTBOX_URL" in site.manage("check", status=1)


def test_a_refused_row_says_why_and_the_relay_sends_no_model_signals(site):
    source = """
        from django.db.models.signals import post_delete
        post_delete.connect(lambda **_: 1 / 0, weak=False)
    """
    site.add("shop/tasks.py", source)
    site.manage("migrate")
    notes, refusal = site.shell("""
        from conqueue.contrib.django.models import OutboxRow
        spoiled, _ = note.enqueue("spoiled"), note.enqueue("sound")
        OutboxRow.objects.filter(task_id=spoiled.id).update(options='{"from_the_future": 1}')
        work()
        [notes(), refusal(spoiled.refresh)]
    """)
    assert notes == ["sound"]
    assert refusal.startswith("TaskResultDoesNotExist") and "from_the_future" in refusal


def test_children_that_fork_beside_the_relay_have_pools_of_their_own(site, database_url):
    site.use_postgres(database_url)
    site.set("""
        DATABASES["default"]["OPTIONS"] = {"pool": {"min_size": 1, "max_size": 1, "timeout": 10}}
        OPTIONS.update(POOLSIZE_PER_WORKER=2, MAX_TASKS_PER_CHILD=1)
    """)
    source = """
        @task
        def chain(left):
            with transaction.atomic(), connection.cursor() as cursor:
                (session,) = cursor.execute("SELECT pg_backend_pid()").fetchone()
                note.call(f"{os.getpid()},{session}")
                if left:
                    chain.enqueue(left - 1)
    """
    site.add("shop/tasks.py", source)
    site.manage("migrate")
    notes = site.shell("""
        async def look(task_id):  # on a thread that could keep the pool's only connection
            await asyncio.to_thread(client.get_task, task_id)
            await chain.aenqueue(3)
        first = chain.enqueue(3)
        connection.close()
        asyncio.run(look(first.id))
        work()
        notes()
    """)
    children, sessions = map(set, zip(*(note.split(",") for note in notes), strict=True))
    assert len(notes) == len(children) == len(sessions) == 8
    assert "rows wait" not in site.output


def test_drain_relays_through_the_tests_connection(unmigrated):
    unmigrated.add("shop/tasks.py", "@task\ndef pass_on(value): return echo.enqueue(value).id")
    unmigrated.add("shop/tests.py", OWN_TESTS)
    assert "Ran 8 tests" in unmigrated.manage("test", "--noinput")


def test_a_spawned_task_never_goes_through_the_outbox(site):
    source = """
        @task
        def parent():
            me = current_task()
            with transaction.atomic():
                child = me.spawn("child", echo, 7)
                assert rows() == 0
                transaction.set_rollback(True)
            return me.join([child])
    """
    site.add("shop/tasks.py", source)
    site.manage("migrate")
    assert site.shell("result = parent.enqueue(); work()\nfresh(result).return_value") == [7]


@pytest.mark.parametrize("outbox", [None, "default"])
def test_a_higher_priority_runs_first_and_is_read_back(site, outbox):
    site.set(f"OPTIONS['OUTBOX'] = {outbox!r}")
    site.add("shop/tasks.py", "@task(priority=50)\ndef urgent(word): note.call(word)")
    site.manage("migrate")
    notes, *priorities = site.shell("""
        added = [
            note.using(priority=-100).enqueue("last"),
            note.enqueue("plain"),
            urgent.using(priority=0).enqueue("calmed"),
            options(urgent, priority=0).enqueue("overruled"),
            options(note, priority=len).enqueue("len"),
            note.using(priority=10.0).enqueue("using"),
            urgent.enqueue("declared"),
            options(note, priority=100).enqueue("first"),
        ]
        before = list(map(fresh, added))
        work()
        read = added, before, map(fresh, added)
        [notes(), *([one.task.priority for one in results] for results in read)]
    """)
    assert notes == ["first", "declared", "using", "len", "plain", "calmed", "overruled", "last"]
    assert priorities == [[-100, 0, 0, 0, 3, 10, 50, 100]] * 3


def test_a_schedule_ticks_with_its_tasks_priority_and_what_that_adds_is_relayed(migrated):
    migrated.set("OPTIONS['SCHEDULES'] = {'tick': {'every': 1, 'type': 'shop.tasks.tick'}}")
    source = """
        @task(priority=7, takes_context=True)
        def tick(context):
            note.enqueue(context.task_result.task.priority)
    """
    migrated.add("shop/tasks.py", source)
    (notes := migrated.folder / "notes.txt").touch()
    worker = migrated.start("conqueue_worker")
    wait_until(lambda: notes.read_text().split()[:2] == ["7", "7"], timeout=40)
    assert worker.stop() == 0
    assert "it relays the outbox" in worker.output
