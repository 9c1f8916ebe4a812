"""From format 1 to format 2: a store that 0.1.0 wrote, and 0.1.0's own code beside this release."""

import signal
from collections import Counter
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta

import pytest

from conqueue import StoreError, TaskFailed
from conqueue.store import copying
from conqueue.store.redis.keys import cluster_base
from tests.redis.format_1 import dump, releases
from tests.redis.format_1.app import QUEUES, Order, make_app, report, ship
from tests.redis.format_1.releases import ProducerError, Release
from tests.support.project import ROOT
from tests.support.settings import configuration
from tests.support.waiting import assert_stays, wait_until

WARNING = "Workers of an earlier release still use this Redis"
SHARDS = 3
# Counters, settings, the two keys that shut old workers out, and one that upkeep removes in time.
LASTING = {"meta", "queues", "queue", "limited", "totals", "tallies", "history"}
LASTING |= {"calls", "workers", "unswept"}
on_both = pytest.mark.parametrize("store_url", ["redis_server", "cluster"], indirect=True)
on_a_cluster = pytest.mark.parametrize("store_url", ["cluster"], indirect=True)


class Shards:
    """Looks at Redis itself."""

    def __init__(self, servers_by_base):
        self._servers = servers_by_base

    def call(self, shard, command, key, *words):
        base, server = list(self._servers.items())[shard]
        return server.call(command, base + key, *words)

    def each(self, *words):
        return [self.call(shard, *words) for shard in range(len(self._servers))]

    def formats(self):
        return [int(one or 0) for one in self.each("HGET", "#meta", "format")]

    def end_grace(self):
        """Spares a test the 3 s in which no lease is reaped after Redis has heard from nobody."""
        self.each("HSET", "#meta", "quiet_until", 0)

    def leftovers(self):
        """The keys that neither expire nor are meant to stay."""
        return {
            name
            for base, server in self._servers.items()
            for key in server.call("KEYS", base + "*")
            if server.call("PTTL", key) == -1
            and (name := key.decode().removeprefix(base))[1:].partition(":")[0] not in LASTING
        }


@pytest.fixture
def shards(request, project, store_url):
    project.configure(POOLSIZE_PER_WORKER=1, QUEUES=QUEUES)
    if "cluster" not in store_url:
        return Shards({"conqueue": request.getfixturevalue("redis_server")})
    project.configure(SHARDS=SHARDS)
    cluster = request.getfixturevalue("cluster")
    return Shards({cluster_base("conqueue", n): cluster.owner(n) for n in range(SHARDS)})


@pytest.fixture
def client(store_url, shards):
    settings = {"SHARDS": SHARDS} if "cluster" in store_url else {}
    return make_app(configuration(REDIS_URL=store_url, **settings)).client()


@pytest.fixture(scope="session")
def old_code(tmp_path_factory):
    if not releases.export(folder := tmp_path_factory.mktemp("old")):
        pytest.skip(f"git has no commit {releases.COMMIT} here; fetch the whole history")
    return folder


@pytest.fixture
def old(project, shards, old_code):
    return Release(project, old_code, "old-host")


@pytest.fixture
def new(project, shards):
    return Release(project, ROOT, "new-host")


@pytest.fixture
def stored(redis_connection):
    stored = dump.load(redis_connection)
    # 0.1.0 showed a pattern of a group's messages, and not the latest.
    errors = {task["id"]: task["errors"] for task in stored.report["tasks"].values()}
    for group in stored.report["failures"]["jobs"]:
        group["error"] = "{type}: {message}".format_map(errors[group["last_task_id"]][-1])
    return stored


def start_old_worker(old, shards, *queues, **settings):
    worker = old.worker(*queues, **settings)
    wait_until(lambda: all(count >= 2 for count in shards.each("ZCARD", "#leases")))
    assert set(shards.formats()) == {1}
    return worker


def wait_for_reaping(shards, condition):
    wait_until(lambda: shards.end_grace() or condition())


def upgrade(new, shards):
    """With a worker that has no tasks to take."""
    worker = new.worker("idle")
    wait_for_reaping(shards, lambda: set(shards.formats()) == {2})
    return worker


def counts(client, queue="jobs"):
    stats = client.queue(queue).stats()
    names = ("queued", "running", "scheduled", "waiting", "failed")
    return {name: getattr(stats, name) for name in names if getattr(stats, name)}


def held(name):
    return {"name": name, "gate": "go"}


# The dump


def test_the_dump_has_every_status_and_reads_as_it_did(stored, client, shards):
    statuses = {task["status"] for task in stored.report["tasks"].values()}
    assert len(statuses) == 8
    stored.report["tasks"]["running-cancelled"]["attempts"] += 1  # 0.1.0 left that one out
    found = report(client, stored.ids)
    for name, was in stored.report["tasks"].items():
        assert found["tasks"][name] == was, name
    assert found == stored.report
    assert shards.formats() == [1]


def test_the_upgrade_changes_only_what_any_worker_would(stored, client, new, shards):
    """Which is to give back the tasks of the dead, and to do what has fallen due."""
    upgrade(new, shards)
    wait_until(lambda: counts(client)["scheduled"] == 1 and counts(client, "ticks"))
    before, after = stored.report, report(client, stored.ids)

    moved = {name: "queued" for name, one in before["tasks"].items() if one["status"] == "running"}
    moved |= dict.fromkeys(["retrying", "retrying-ordered", "delayed-soon"], "queued")
    moved |= {"queued-expiring-soon": "expired", "running-cancelled": "cancelled"}
    for name, was in before["tasks"].items():
        now = after["tasks"][name]
        if name in moved:
            kept = ["id", "queue", "key", "meta", "added_at"] + ["data"] * (moved[name] == "queued")
            was = now | {"status": moved[name]} | {field: was[field] for field in kept}
        if name in ("behind-retrying", "behind-running", "capped-3"):
            was = was | {"waiting_for": now["waiting_for"]}  # what held it up no longer runs
        assert now == was, name
    assert after["schedules"][0] == before["schedules"][0]
    for queue in before["stats"]:
        assert after["failures"][queue] == before["failures"][queue]
        if queue not in ("jobs", "serial"):
            assert after["totals"][queue] == before["totals"][queue]
        if queue not in ("jobs", "serial", "capped", "ordered"):
            assert after["stats"][queue] == before["stats"][queue]
    assert counts(client) == {"queued": 15, "scheduled": 1, "waiting": 2, "failed": 4}
    assert [counts(client, q) for q in ("serial", "capped", "ordered")] == [
        {"queued": count} for count in (1, 3, 4)
    ]


def test_its_groups_of_failures_are_retried_deleted_and_copied(stored, client, shards, sqlite_file):
    queue, target = client.queue("jobs"), make_app(configuration(REDIS_URL=sqlite_file.url))
    groups = sorted(queue.failures(), key=lambda group: group.error)
    shards.each("DEL", "#leases")  # a copy would take the dump's workers for living ones
    copying.copy(client._store, target.client()._store)
    for one in (queue, target.client().queue("jobs")):
        found = sorted(one.failures(), key=lambda group: group.error)
        assert [(g.id, g.count) for g in found] == [(g.id, g.count) for g in groups]
        _, card, users = groups
        assert (one.retry_failed(group=users.id), one.delete_failed(group=card.id)) == (2, 1)


def test_a_new_worker_finishes_the_dump(stored, client, new, shards, ledger):
    before = stored.report["tasks"]
    tasks = {name: client.handle(task_id) for name, task_id in stored.ids.items()}
    assert upgrade(new, shards).stop() == 0
    assert client.add_task("jobs", "twin", unique="once") == tasks["queued-unique"]
    assert not client.add_task("jobs", "twin", task_id="order-1").is_new
    assert not client.add_task("jobs", "twin", task_id="done-1").is_new
    assert client.add_task("long", "deep-again", task_id="deep", meta={"a": 1}).is_new
    client.add_task("jobs", "after-old-line", depends_on=tasks["succeeded-keyed"])

    ledger.open_gate("go")
    queues = ("jobs", "calls", "serial", "long", "paused", *QUEUES)
    worker = new.worker(*queues)
    blocked = {"delayed-late", "paused", "rated-3", "rated-key-2"}
    unfinished = ("queued", "running", "scheduled", "waiting")
    due = {name for name, one in before.items() if one["status"] in unfinished}
    due -= {*blocked, "queued-expiring-soon", "running-cancelled"}
    for name in due - {"queued-call"}:
        assert tasks[name].result(20) == before[name]["data"]
        start = ledger.wait_for("start", name)
        assert (start.key, start.meta) == (before[name]["key"], before[name]["meta"])
    ledger.wait_for("start", "after-old-line")
    wait_until(lambda: not counts(client, "long"))
    assert tasks["queued-call"].result(20) == date(2020, 2, 29)
    assert worker.stop() == 0

    assert ledger.counts("start") == Counter([*due, "raw-push", "deep-again", "after-old-line"])
    assert ledger.wait_for("start", "queued-call").data == repr(Order(7, date(2020, 2, 29)))
    assert ledger.wait_for("start", "retrying").attempt == 2
    assert tasks["queued-with-options"].info().data == "queued-with-options"
    assert client.queue("long").activity().outcomes["succeeded"] == dump.FILLERS + 1
    place = ledger.names("start").index
    for first, second in [
        ("queued-at-front", "queued"),
        ("running-keyed", "behind-running"),
        ("retrying-ordered", "behind-retrying"),
        ("running-1", "waiting"),
        ("waiting", "waiting-for-waiting"),
    ]:
        assert place(first) < place(second)

    # What was rightly held back can be let go, and then nothing is left.
    client.queue("paused").resume()
    assert tasks["delayed-late"].cancel()
    assert client.queue("jobs").retry_failed(error="Bad card") == 1
    assert client.remove_schedule("hourly") and client.remove_schedule("often")
    new.drain(*queues, QUEUES={})
    assert [tasks[name].status() for name in blocked - {"delayed-late"}] == ["succeeded"] * 3
    assert ledger.wait_for("start", "failed-otherwise").attempt == 2
    assert client.queue("jobs").delete_failed() == 4
    client.queue("ticks").purge()
    new.drain("ticks")  # which also sees that every queue is empty
    assert not any(counts(client, one.name) for one in client.stats())
    # A queue's own timers stay until they are due, in either format.
    timers = {b"promote jobs", b"wake rated", b"wake rated-keys"}
    assert set(shards.call(0, "ZRANGE", "#timers", 0, -1)) <= timers
    assert shards.leftovers() <= {"#timers"}
    assert not shards.call(0, "EXISTS", "#unswept")


# New producers first


@on_both
def test_an_old_worker_runs_a_new_producers_tasks(old, shards, client, ledger):
    worker = start_old_worker(old, shards, "jobs", "calls", "ordered")
    parent = client.add_task("jobs", held("parent"))
    ledger.wait_for("start", "parent")
    options = {
        "plain": {},
        "policy": {"retries": 1, "timeout": 30, "backoff": (0.1, 1), "result_ttl": 60},
        "meta": {"meta": {"user": "\t7"}},
        "kept": {"keep_payload": True},
        "keyed": {"key": "k"},
        "keyed-meta": {"key": "k", "meta": {"user": 8}},
        "own-id": {"task_id": "order-1"},
        "unique": {"unique": "u"},
        "delayed": {"delay": 0.2},
        "at": {"at": datetime.now(UTC) + timedelta(seconds=0.2)},
        "front": {"at_front": True},
        "expiring": {"expires": 600},
        "dependent": {"depends_on": parent, "allow_failure": True},
        "large" * 1000: {},
    }
    tasks = {name: client.add_task("jobs", name, **given) for name, given in options.items()}
    bulk = client.add_tasks("jobs", ["bulk-1", "bulk-2"], meta={"bulk": True})
    call = client.enqueue(ship, ["call", Order(7, date(2020, 2, 29))], retries=1)
    failing = client.add_task("jobs", {"name": "failing", "fail": "No"}, retries=0)
    assert client.add_task("jobs", "twin", unique="u") == tasks["unique"]
    assert client.add_task("jobs", "cancelled", meta={"a": 1}).cancel()
    with pytest.raises(TimeoutError):
        tasks["plain"].result(0.05)

    assert parent.status() == "running"
    wait_until(lambda: counts(client) == {"queued": 16, "running": 1, "waiting": 1})
    [about] = client.workers()
    assert (about.host, about.children[0].running[0].task_ids) == ("old-host", [parent.id])
    with pytest.raises(TaskFailed, match="expired"):  # on time, though the worker is busy
        client.add_task("jobs", "expired", expires=0.1).result(10)

    ledger.open_gate("go")
    for name, task in tasks.items():
        assert task.result(20) == name
        start, given = ledger.wait_for("start", name), options[name]
        assert (start.key, start.meta) == (given.get("key"), given.get("meta", {}))
    assert [task.result(20) for task in bulk] == ["bulk-1", "bulk-2"]
    assert call.result(20) == date(2020, 2, 29)
    with pytest.raises(TaskFailed, match="No"):
        failing.result(20)
    assert failing.delete()
    assert tasks["kept"].info().data == "kept"
    assert ledger.counts("start") == Counter(
        [*options, "parent", "bulk-1", "bulk-2", "call", "failing"]
    )
    assert sum(period.succeeded for period in client.queue("jobs").activity().hour) == 17

    running = client.add_task("ordered", {"name": "stopped", "gate": "never"}, key="k")
    behind = client.add_task("ordered", "behind", key="k")
    ledger.wait_for("start", "stopped")
    assert running.cancel()
    assert (behind.result(20), running.status()) == ("behind", "cancelled")
    assert worker.stop() == 0
    assert set(shards.formats()) == {1}
    assert shards.leftovers() == set()


def test_an_old_worker_wakes_a_new_producer_that_waits(old, shards, client, ledger, monkeypatch):
    monkeypatch.setattr("conqueue.client.task.SAFETY_SECONDS", 600)
    start_old_worker(old, shards)
    task = client.add_task("jobs", "late", delay=0.5)
    assert task.result(10) == "late"
    assert datetime.now(UTC) - task.info().ended_at < timedelta(seconds=5)


def test_a_new_key_does_not_wait_for_the_rate_of_an_old_one(old, shards, client):
    start_old_worker(old, shards, "rated-keys")
    first, second = client.add_tasks("rated-keys", ["first", "second"], key="a")
    assert first.result(20) == "first"
    wait_until(lambda: shards.call(0, "ZSCORE", "#timers", "wake rated-keys"))
    assert client.add_task("rated-keys", "other", key="b").result(5) == "other"
    assert second.status() == "queued"


def test_an_id_that_a_new_producer_cancelled_deep_in_a_list_is_free_later(old, new, client, shards):
    old.producer()("client.add_tasks('jobs', [0] * 1001) and None")
    client.add_task("jobs", "first", task_id="deep", result_ttl=0)
    client.add_tasks("jobs", [0] * 1001)
    assert client.handle("deep").cancel()
    old.drain()
    again = client.add_task("jobs", "again", task_id="deep")
    assert counts(client) == {"queued": 1}
    new.drain()
    assert again.result(0) == "again"
    assert shards.leftovers() == set()


# Then new workers


@pytest.mark.parametrize(
    ("store_url", "burst"),
    [("redis_server", False), ("redis_server", True), ("cluster", True)],
    indirect=["store_url"],
)
def test_a_new_worker_waits_for_the_old_ones(old, new, shards, client, ledger, burst):
    old_worker = start_old_worker(old, shards)
    first = client.add_task("jobs", held("first"))
    ledger.wait_for("start", "first")
    tasks = [client.add_task("jobs", f"task-{n}", meta={"n": n}) for n in range(6)]
    worker = new.worker(burst=burst)
    worker.wait_for_output(WARNING)
    assert_stays(lambda: shards.end_grace() or len(ledger.names("start")) == 1, seconds=0.6)
    assert worker.is_running() and set(shards.formats()) == {1}

    old_worker.signal(signal.SIGTERM)
    old_worker.wait_for_output("Stopping")
    ledger.open_gate("go")
    assert old_worker.wait() == 0
    assert [task.result(20) for task in tasks] == [f"task-{n}" for n in range(6)]
    assert first.info().worker.startswith("old-host")
    assert tasks[-1].info().worker.startswith("new-host")
    assert (worker.wait() if burst else worker.stop()) == 0
    assert worker.output.count(WARNING) == 1
    assert set(ledger.counts("start").values()) == {1}
    assert set(shards.formats()) == {2}
    assert shards.leftovers() == set()


def test_a_new_worker_that_is_stopped_while_it_waits_leaves_no_trace(old, new, shards, client):
    start_old_worker(old, shards)
    worker = new.worker(QUEUES={"jobs": {"rate": "1/h"}})
    worker.wait_for_output(WARNING)
    assert worker.stop() == 0
    assert [one.host for one in client.workers()] == ["old-host"]
    tasks = client.add_tasks("jobs", ["a", "b"], meta={"n": 1})
    assert [task.result(20) for task in tasks] == ["a", "b"]
    assert old.producer()(f"client.handle('{tasks[0].id}').info().meta") == {"n": 1}
    assert shards.formats() == [1]


@on_both
def test_an_old_worker_that_thaws_after_the_upgrade_does_no_harm(old, new, shards, client, ledger):
    frozen = start_old_worker(old, shards, "jobs", "capped", LEASE_SECONDS=1, POOLSIZE_PER_WORKER=3)
    taken = [client.add_task("jobs", held("plain")), client.add_task("capped", held("k"), key="k")]
    ledger.wait_for("start", count=2)
    frozen.signal_all(signal.SIGSTOP)
    assert upgrade(new, shards).stop() == 0
    client.close()  # so that it learns of the format, and writes every kind of record
    records = [
        client.add_task(queue, f"{queue}-{n}", meta={"n": n}, **options)
        for queue in ("jobs", "capped")
        for n, options in enumerate([{}, {"delay": 0.01}, {"key": "k"}, {"expires": 600}])
    ]
    before = [counts(client, queue) for queue in ("jobs", "capped")]
    assert before == [{"queued": 4, "scheduled": 1}] * 2

    ledger.open_gate("go")
    frozen.signal_all(signal.SIGCONT)
    frozen.wait_for_output("WRONGTYPE|Upgrade conqueue")
    assert_stays(lambda: len(ledger.names("start")) == 2, seconds=0.7)
    frozen.signal(signal.SIGINT)
    wait_until(lambda: not frozen.is_running() or frozen.signal(signal.SIGINT))  # it signs off
    assert [counts(client, queue) for queue in ("jobs", "capped")] == before
    assert set(shards.each("ZCARD", "#leases")) == {0}

    new.drain("jobs", "capped")
    assert all(task.info().worker.startswith("new-host") for task in taken + records)
    assert [task.info().meta for task in records] == [{"n": n} for n in range(4)] * 2
    assert sorted(ledger.counts("start").values()) == [1] * 8 + [2] * 2
    for queue in ("jobs", "capped"):
        assert counts(client, queue) == {}
        assert client.queue(queue).activity().outcomes["succeeded"] == 5
    assert shards.leftovers() == set()


def test_old_processes_that_start_afterwards_refuse(old, new, shards, client, ledger):
    old.producer()("[client.add_task('jobs', 'task').id for _ in range(3)]")
    upgrade(new, shards)
    worker, ask = old.worker(), old.producer()
    for call in ("client.add_task('jobs', 1)", "client.stats()"):
        with pytest.raises(ProducerError, match=r"ConfigError: .* format 2.* Upgrade conqueue"):
            ask(call)
    assert worker.wait() != 0
    assert "Upgrade conqueue" in worker.output
    assert (counts(client), ledger.names("start")) == ({"queued": 3}, [])


# A kill from the test could come several steps late.
DIE_AFTER_A_STEP = """
import os, signal
from conqueue.store.redis.upkeep import RedisUpkeep

beat, jobs = RedisUpkeep.beat, Conqueue(Configuration).client().queue("jobs")

def beat_and_die(upkeep):
    beat(upkeep)
    if jobs.stats().running < {running}:
        os.kill(os.getpid(), signal.SIGKILL)

RedisUpkeep.beat = beat_and_die
"""


def test_workers_that_are_killed_during_the_upgrade_lose_nothing(
    old, new, project, shards, client, ledger
):
    """Each step reaps one of these leases, since each holds so much."""
    children, each = 4, 250
    worker = start_old_worker(
        old, shards, POOLSIZE_PER_WORKER=children, CONCURRENCY=each, LEASE_SECONDS=2
    )
    names = [f"task-{n}" for n in range(children * each)]
    client.add_tasks("jobs", [{"name": name, "sleep_unless": "go"} for name in names])
    wait_until(lambda: counts(client) == {"running": len(names)})
    worker.kill_all()

    def running():
        return counts(client).get("running", 0)

    kills = 0
    while left := running():
        worker = project.start_worker(["idle"], before=DIE_AFTER_A_STEP.format(running=left))
        wait_for_reaping(shards, lambda: running() < left)
        worker.kill_all()
        kills += shards.formats() == [1]
        assert sum(counts(client).values()) == len(names)
    assert kills >= 2

    ledger.open_gate("go")
    earlier = ledger.counts("start")
    worker = new.worker(CONCURRENCY=each)
    wait_until(lambda: not counts(client), timeout=60)
    assert ledger.counts("start") - earlier == Counter(names)
    assert client.queue("jobs").activity().outcomes["succeeded"] == len(names)
    assert shards.formats() == [2]


@on_a_cluster
def test_shards_upgrade_one_by_one(old, new, shards, client, ledger):
    """One shard has an old lease that outlives the others, as when it was renewed last."""
    start_old_worker(old, shards, "idle").stop()
    shards.call(1, "ZADD", "#leases", 2**50, "old-host:1:0")
    worker = new.worker("jobs", "capped")
    wait_until(lambda: shards.formats() == [2, 1, 2])
    worker.wait_for_output(WARNING)

    parents = [client.add_task("jobs", f"parent-{n}", meta={"n": n}) for n in range(6)]
    others = [client.add_task("jobs", f"child-{n}", depends_on=parents[n // 2]) for n in range(12)]
    others += [client.add_task("capped", f"capped-{n}", delay=0.01) for n in range(6)]
    others += [client.add_task("jobs", f"own-{n}", task_id=n, key=n) for n in range(6)]
    for task in parents:
        if not task.id.startswith("01"):
            task.result(20)
    assert [task.status() for task in parents if task.id.startswith("01")] == ["queued"] * 2

    shards.call(1, "ZADD", "#leases", 0, "old-host:1:0")
    wait_for_reaping(shards, lambda: shards.formats() == [2, 2, 2])
    assert len({task.result(20) for task in parents + others}) == 30
    assert set(ledger.counts("start").values()) == {1}
    wait_until(lambda: not any(name.startswith("#task:") for name in shards.leftovers()))
    assert worker.stop() == 0
    assert shards.leftovers() == set()


# An old producer whose connection has stayed open, and which therefore never learns of the upgrade


@pytest.fixture
def ask(old, new, shards):
    ask = old.producer()
    ask("client.stats()")
    assert upgrade(new, shards).stop() == 0
    return ask


def test_what_an_old_producer_adds_is_run(ask, new, client, shards, ledger):
    options = [{}, {"key": "k"}, {"meta": {"a": 1}}, {"delay": 0.01}, {"unique": "u"}]
    options += [{"task_id": "own"}, {"depends_on": "own"}, {"expires": 600}]
    ids = [ask(f"client.add_task('jobs', '{n}', **{one}).id") for n, one in enumerate(options)]
    assert ask("client.add_task('jobs', 'cancelled').cancel()")
    assert ask(f"client.handle('{ids[0]}').status()") == "queued"
    assert ask("client.queue('jobs').stats().queued") == 6
    with pytest.raises(ProducerError, match="TimeoutError"):
        ask(f"client.handle('{ids[1]}').result(0.05)")
    with pytest.raises(ProducerError, match="WRONGTYPE"):
        ask("client.workers()")

    new.drain()
    assert [client.handle(one).result(0) for one in ids] == list("01234567")
    assert ledger.counts("start") == Counter("01234567")
    assert [ask(f"client.handle('{one}').result(0)") for one in ids[1:]] == list("1234567")
    with pytest.raises(ProducerError):  # a result line of format 2
        ask(f"client.handle('{ids[0]}').result(0)")
    assert shards.leftovers() == set()


RECORDS = [{"meta": {"a": 1}}, {"delay": 1}, {"key": "k", "delay": 1}, {"unique": "u", "key": "j"}]


@pytest.mark.parametrize(
    "touch", ["client.handle({!r}).result(0.05)", "client.add_task('jobs', 0, depends_on={!r}).id"]
)
def test_new_tasks_survive_an_old_producers_interest(ask, new, client, shards, ledger, touch):
    tasks = []
    for number, options in enumerate(RECORDS):
        tasks.append(client.add_task("jobs", f"task-{number}", **options))
        with suppress(ProducerError):  # it cannot read the payload, or runs out of time
            ask(touch.format(tasks[-1].id))
    worker = new.worker()
    assert [task.result(10) for task in tasks] == [f"task-{n}" for n in range(4)]
    wait_until(lambda: not counts(client))
    assert worker.stop() == 0
    assert ledger.wait_for("start", "task-0").meta == {"a": 1}
    assert set(ledger.counts("start").values()) == {1}
    assert shards.leftovers() == set()


@pytest.mark.parametrize("remove", ["client.handle({!r}).cancel()", "client.queue('jobs').purge()"])
def test_what_an_old_producer_removes_holds_up_nothing(ask, new, client, shards, ledger, remove):
    for options in [*RECORDS, {"unique": "v"}]:
        assert ask(remove.format(client.add_task("jobs", "removed", **options).id))
    later = [
        client.add_task("jobs", "later", **options)
        for options in ({"unique": "u", "key": "j"}, {"unique": "v"}, {"key": "k", "delay": 1.1})
    ]
    assert all(task.is_new for task in later)
    worker = new.worker()
    assert [task.result(10) for task in later] == ["later"] * 3
    assert worker.stop() == 0
    assert (ledger.names("start"), counts(client)) == (["later"] * 3, {})
    assert shards.leftovers() == set()


@pytest.mark.parametrize(
    "options", [{"priority": 1}, {"priority": lambda item: 1}, {"unique": str, "debounce": 1}]
)
def test_what_an_old_worker_would_not_run_is_refused_until_the_switch(stored, client, options):
    with pytest.raises(StoreError, match="need a newer format"):
        client.add_tasks("new", [1], **options)
    assert client.queue("new").stats().queued == 0
