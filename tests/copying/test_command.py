"""`conqueue copy`, between real workers."""

import pytest

from conqueue.lib.codec import dump
from conqueue.lib.steps import Step
from conqueue.store import copying
from tests.cli.conftest import cli as cli
from tests.copying.conftest import Side, run_all
from tests.support.slowlog import slow_commands
from tests.support.waiting import wait_until

SHOP = """
from conqueue import current_task

app = Conqueue(Configuration)

@app.task
def double(number):
    return 2 * number

@app.task
def order(number):
    me = current_task()
    me.step("charge", print, "charging the card")
    tip = me.receive("tip")
    return me.join([me.spawn("double", double, number)])[0] + tip
"""


@pytest.fixture
def file(sqlite_file):
    return Side(sqlite_file.url)


@pytest.fixture
def server(redis_server):
    return Side(redis_server.url)


def test_it_says_what_was_copied_and_what_was_there(cli, file, server):
    file.client.add_tasks("jobs", range(1500))
    file.client.add_task("jobs", "new", task_id="taken", delay=60)
    server.client.add_task("rest", "old", task_id="taken")
    words = "copy", "--from", file.url, "--to", server.url

    lines = cli(*words).stdout.splitlines()

    assert lines[2:] == ["Copied: 1,500 queued tasks.", "There already: 1 scheduled task."]
    assert server.store.get("taken").data == "old"
    again = cli(*words, "--json").json
    assert (again["copied"]["queued"], again["already_there"]["queued"]) == (0, 1500)
    assert "nothing to copy under the prefix 'x'" in cli(*words, "--prefix", "x").stdout
    with server.worker() as worker:
        assert run_all(worker) == [*file.store.task_ids("jobs", "queued")]


def test_real_workers_carry_on_from_store_to_store(cli, project, file, server, cluster):
    def work(side):
        words = "-m", "conqueue", "worker", "--app", "shop", "--burst", "--processes", "1"
        worker = project.start_python(*words, REDIS_URL=side.url)
        assert worker.wait(timeout=30) == 0
        return worker.output

    project.write_module("shop", SHOP)
    task = file.client.add_call("default", {"type": "shop.order", "args": [20]})
    assert "charging the card" in work(file)
    task.send("tip", 2)
    last = Side(cluster.url, SHARDS=2)

    cli("copy", "--from", file.url, "--to", server.url)
    cli("copy", "--from", server.url, "--to", last.url, "--to-shards", "2")

    project.configure(SHARDS=2)
    assert "charging the card" not in work(last)
    assert last.task(task).result(timeout=0) == 42
    last.store.close()


def test_it_refuses_one_store_by_two_names_and_a_missing_file(cli, file, server, tmp_path):
    server.client.add_task("jobs")
    file.client.add_task("jobs")
    for one, other in [(server.url, server.url.rstrip("/0") + "/00"), (file.url, file.url)]:
        assert "both the source" in cli("copy", "--from", one, "--to", other, status=1).stderr
    missing = tmp_path / "missing.db"
    done = cli("copy", "--from", f"sqlite:///{missing}", "--to", server.url, status=1)
    assert "does not exist" in done.stderr
    assert not missing.exists()


def test_it_refuses_while_a_worker_lives_on_either_side(cli, project, file, server):
    file.client.add_task("rest")
    project.start_worker()
    wait_until(server.store.workers)
    for one, other in [(file.url, server.url), (server.url, file.url)]:
        assert "a living worker" in cli("copy", "--from", one, "--to", other, status=1).stderr
    assert server.client.queue("rest").stats().queued == 0


def test_raw_pushes_become_tasks_once(redis_server, file, server):
    redis_server.call("RPUSH", "conqueue:jobs", '{"a":\t1}', b"\xff", '{"a":\t1}')
    redis_server.call("RPUSH", "conqueue:jobs:failed", "2")

    assert copying.copy(server.store, file.store).copied == {"queued": 3, "failed": 1}
    assert not copying.copy(server.store, file.store).copied

    back = Side(server.url, PREFIX="back")
    copying.copy(file.store, back.store)
    with back.worker() as worker:
        assert worker.claim(9).payloads == [b'{"a":\t1}', b"\xff", b'{"a":\t1}']


def test_no_command_holds_redis_for_long(redis_server, file, server):
    parent = file.client.add_task("jobs")
    with file.worker() as worker:
        (steps := worker.steps(worker.claim())).load()
        for number in range(16):
            steps.save(Step(f"ps{number} large", "succeeded", dump("x" * 1_000_000)), 0)
    file.client.add_tasks("jobs", range(2000), depends_on=parent)
    with slow_commands(redis_server) as slow:
        copying.copy(file.store, server.store)
        copying.copy(server.store, (back := Side(file.url, PREFIX="back")).store)
    assert slow == []
    assert back.task(parent).info() == parent.info()
    assert back.client.queue("jobs").stats().waiting == 2000
