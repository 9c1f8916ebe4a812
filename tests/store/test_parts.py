"""Using a part that the store lacks is a clear error, and all the rest works without it."""

import json
import sys

import pytest
import sqlalchemy
from click.testing import CliRunner
from fastapi.testclient import TestClient

from conqueue import ConfigError, Conqueue, Unsupported
from conqueue.cli.main import main
from conqueue.store import PARTS, Store, TransactionalStore
from conqueue.testing.contract.driver import Driver, store_of
from tests.store.narrow import PARTS_VARIABLE, PATH_VARIABLE, NarrowStore

APP = """
from conqueue import Conqueue, current_task
from tests.store.narrow import NarrowStore
app = Conqueue(STORE=NarrowStore, POOLSIZE_PER_WORKER=1, **{settings!r})
worker = app.worker()
"""


@pytest.fixture
def store_url(sqlite_file):
    return sqlite_file.url


@pytest.fixture
def lacking(sqlite_file, monkeypatch):
    """Makes an app whose store lacks those parts, as does that of any process started later."""

    def make(*parts, **settings):
        monkeypatch.setenv(PATH_VARIABLE, str(sqlite_file.path))
        monkeypatch.setenv(PARTS_VARIABLE, " ".join(PARTS - set(parts)))
        return Conqueue(STORE=NarrowStore, **settings)

    return make


@pytest.fixture
def work(project):
    """Runs a burst worker after that source. Returns its exit status and its output."""

    def run(source, **settings):
        script = f"{APP.format(settings=settings)}{source}\nworker.listen_tasks(burst=True)"
        worker = project.start_script(script)
        return worker.wait(timeout=30), worker.output

    return run


def refused(part):
    return pytest.raises(Unsupported, match=f"does not support .*: it lacks the part '{part}'")


@pytest.mark.parametrize(
    ("part", "options"),
    [
        ("priority", {"priority": 1}),
        ("priority", {"priority": lambda n: 5 if n == 2999 else 0}),
        ("keys", {"key": "k"}),
        ("keys", {"key": lambda n: "k" if n == 2999 else None}),
        ("unique", {"unique": str}),
        ("unique", {"unique": str, "group": "some"}),
        ("debounce", {"unique": str, "debounce": 0}),
        ("dependencies", {"depends_on": "some"}),
        ("groups", {"group": "some"}),
    ],
)
def test_an_add_stores_nothing(lacking, part, options):
    client = lacking(part).client()
    with refused(part):
        client.add_task("jobs", 2999, **options)
    with refused(part):
        client.add_tasks("jobs", range(3000), **options)
    assert client.stats() == []


@pytest.mark.parametrize(
    ("part", "use"),
    [
        ("groups", lambda client: client.group()),
        ("groups", lambda client: client.get_group("some")),
        ("durable", lambda client: client.add_task("jobs").send("news", 1)),
        ("durable", lambda client: list(client.add_task("jobs").stream(timeout=5))),
        ("schedules", lambda client: client.add_schedule("tick", every=9, queue="jobs")),
        ("schedules", lambda client: client.schedules()),
        ("schedules", lambda client: client.run_schedule("tick")),
        ("schedules", lambda client: client.remove_schedule("tick")),
        ("keys", lambda client: client.add_schedule("tick", every=9, queue="jobs", key="k")),
        ("insight", lambda client: client.queue("jobs").activity()),
        ("insight", lambda client: client.queue("jobs").failures()),
        ("insight", lambda client: client.queue("jobs").page("failed", group="abc")),
        ("insight", lambda client: client.queue("jobs").retry_failed(group="abc")),
        ("insight", lambda client: client.queue("jobs").delete_failed(group="abc")),
    ],
)
def test_a_clients_call_names_the_part(lacking, part, use):
    with refused(part):
        use(lacking(part).client())


@pytest.mark.parametrize(("part", "options"), [("outbox", {}), ("keys", {"key": "k"})])
def test_an_add_in_a_transaction_writes_no_row(lacking, part, options):
    """The database has no table for one, so a write would raise another error."""
    with sqlalchemy.create_engine("sqlite://").begin() as connection, refused(part):
        lacking(part).client().add_task("jobs", transaction=connection, **options)


HANDLER = "worker.register_task('jobs', print)"


@pytest.mark.parametrize(
    ("part", "source", "settings"),
    [
        ("limits", HANDLER, {"QUEUES": {"jobs": {"max_running": 1}}}),
        ("batches", "@app.batch(queue='jobs')\ndef each(items): ...", {}),
        ("endings", f"{HANDLER}; app.on('task_ended')(print)", {}),
        ("schedules", "app.task(name='tick', every=60)(lambda: None)", {}),
        ("priority", "app.task(name='tick', every=60, priority=1)(lambda: None)", {}),
        ("outbox", HANDLER, {"OUTBOX_URL": "sqlite:///shop.db"}),
    ],
)
def test_a_worker_does_not_start(lacking, work, part, source, settings):
    task = lacking(part).client().add_task("jobs")
    status, output = work(source, **settings)
    assert (status, task.status()) == (1, "queued")
    assert f"it lacks the part '{part}'" in output


@pytest.mark.parametrize("concurrency", [1, 4])
@pytest.mark.parametrize(
    ("part", "call"),
    [
        ("durable", "current_task().step('one', int)"),
        ("durable", "current_task().sleep('nap', 1)"),
        ("durable", "current_task().emit(1)"),
        ("keys", "current_task().spawn('one', keyed)"),
        ("keys", "app.client().add_task('other', key='k')"),
    ],
)
def test_a_handlers_call_fails_its_task_at_once(lacking, work, part, call, concurrency):
    client = lacking(part).client()
    task = client.add_task("jobs")
    source = "keyed = app.task(name='keyed', queue='other', key='k')(lambda: None)\n"
    source += f"worker.register_task('jobs', lambda data: {call}, retries=9)"
    assert work(source, CONCURRENCY=concurrency)[0] == 0
    info = task.info()
    assert f"it lacks the part '{part}'" in info.errors[0].message
    assert (info.status, info.attempts, len(client.queue("other"))) == ("failed", 1, 0)


def test_a_worker_needs_no_part(lacking, work):
    task = lacking(*PARTS).client().add_task("jobs", "7", delay=0.01)
    assert work("worker.register_task('jobs', int)")[0] == 0
    assert task.result(timeout=0) == 7


@pytest.fixture
def bare(lacking):
    """An app whose store has no part, and tasks that are "failed", "running" and "queued"."""
    app = lacking(*PARTS, WEB_TOKEN="a-token")
    for name in ("failed", "running", "queued"):
        app.client().add_task("jobs", task_id=name)
    child = Driver(app, "worker.1")
    child.settle(child.claim(), "fail")
    child.claim()
    return app


def test_the_commands_work_or_name_the_part(bare, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys.modules[__name__], "APP_OF_THE_TEST", bare, raising=False)

    def run(line, status=0):
        done = CliRunner().invoke(main, [*line.split(), "--app", f"{__name__}:APP_OF_THE_TEST"])
        assert done.exit_code == status, (line, done.output)
        return done.output

    assert "jobs" in run("info")
    [queue] = json.loads(run("info --json"))["queues"]
    assert (queue["failed"], queue["per_second"]) == (1, None)
    assert "it broke" in run("show failed")
    for line in ("list jobs", "add jobs 1", "retry --id failed", "cancel queued", "pause jobs"):
        run(line)
    for line in ("resume jobs", "purge jobs --yes", "info --keys"):
        run(line)
    assert "lacks the part 'schedules'" in run("schedules", 1)
    assert "lacks the part 'durable'" in run("send running news 1", 1)


def test_the_dashboard_and_the_metrics_leave_out_what_is_lacking(bare):
    web = TestClient(bare.web(), headers={"Authorization": "Bearer a-token"})

    def get(path, status=200):
        response = web.get(path)
        assert response.status_code == status, (path, response.text)
        return response.text

    for path in ("/", "/queue?name=jobs", "/queue?name=jobs&status=failed"):
        assert "lacks the part <code>insight" in get(path)
        assert "not moving" not in get(path)
    assert "lacks the part <code>schedules" in get("/schedules")
    assert "1 failed" in get("/failures")
    for path in ("/workers", "/task?id=failed", "/task?id=running", "/api/queues/jobs/tasks"):
        get(path)
    assert 'conqueue_tasks{queue="jobs",status="failed"} 1' in get("/metrics")
    assert "conqueue_outcomes_total{" not in get("/metrics")
    for path in ("queues/jobs/activity", "schedules", "groups/a", "tasks/running/stream"):
        assert "lacks the part" in get(f"/api/{path}", 400)


class Whole(TransactionalStore):
    def transact(self, work, *, writes, patience): ...


@pytest.mark.parametrize(
    ("store", "complaint"),
    [
        (dict, "STORE is dict; make it a subclass of conqueue.store.Store"),
        (TransactionalStore, "must still define: transact"),
        (Store, "must still define: add, cancel, "),
        (type("Typo", (Whole,), {"parts": {"key"}}), "Typo.parts is {'key'}; .* keys, "),
        (type("Listed", (Whole,), {"parts": ["keys"]}), "make it a frozenset"),
        (type("Alone", (Whole,), {"__init__": lambda *_: None}), "must call super"),
    ],
)
def test_a_class_that_is_no_store_yet_is_told_what_it_needs(store, complaint):
    with pytest.raises(ConfigError, match=complaint):
        Conqueue(STORE=store)


def test_a_store_with_no_title_goes_by_its_class():
    assert store_of(Conqueue(STORE=Whole)).title == "The store Whole"
