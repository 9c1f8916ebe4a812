"""What can go wrong with a file. Each gives a clear error within 10 s, and loses nothing."""

import os
import resource
import signal
import sqlite3
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from statistics import median

import pytest

from conqueue import StoreError
from tests.acceptance.actions import hold
from tests.support.steps import fast, step
from tests.support.waiting import assert_stays, wait_until

HOLD_THE_LOCK = """
    import sqlite3, time
    file = sqlite3.connect({path!r}, timeout=20, isolation_level=None)
    file.execute("BEGIN IMMEDIATE")
    print("locked", flush=True)
    time.sleep(100)
"""


def sql(sqlite_file, statement):
    with closing(sqlite3.connect(sqlite_file.path, isolation_level=None)) as file:
        return file.execute(statement).fetchall()


def write_text(sqlite_file):
    sqlite_file.path.write_text("name,amount\n" * 100)


def write_an_applications_table(sqlite_file):
    sql(sqlite_file, "CREATE TABLE tasks (title TEXT)")


def write_a_newer_schema(sqlite_file):
    sql(sqlite_file, f"PRAGMA application_id = {int.from_bytes(b'cnqu')}")
    sql(sqlite_file, "PRAGMA user_version = 2")


@pytest.mark.parametrize(
    ("write", "complaint"),
    [
        (write_text, "is not a database"),
        (write_an_applications_table, "is another program's database"),
        (write_a_newer_schema, "has schema 2, and this release reads only 1. Upgrade"),
    ],
)
def test_a_file_that_is_not_ours_is_refused_and_left_as_it_is(
    project, client, sqlite_file, write, complaint
):
    write(sqlite_file)
    before = sqlite_file.path.read_bytes()
    worker = project.start_worker()
    for call in (lambda: client.add_task("jobs"), client.stats):
        with pytest.raises(StoreError, match=f"{sqlite_file.path}.*{complaint}"):
            call()
    worker.wait_for_output(complaint, timeout=10)
    assert worker.stop() == 0
    assert (sqlite_file.path.read_bytes(), "Traceback" in worker.output) == (before, False)


@pytest.mark.parametrize("exists", [False, True])
def test_a_folder_that_cannot_be_written_is_named(project, exists):
    with tempfile.TemporaryDirectory() as folder:  # pytest's own is closed to other users
        settings = {"STORE": f"sqlite:///{folder}/tasks.db"}
        if exists:
            with closing(project.client(**settings)) as client:
                client.add_task("jobs", "kept")
            Path(folder, "tasks.db").chmod(0o666)
        os.chmod(folder, 0o555)
        source = """
            import os
            client = Conqueue(Configuration).client()
            if os.geteuid() == 0:  # root may write anywhere
                os.seteuid(65534)
            try:
                client.add_task("jobs")
            except Exception as error:
                print(type(error).__name__, error)
        """
        producer = project.start_script(source, **settings)
        producer.wait(timeout=10)
        os.chmod(folder, 0o755)
        assert f"StoreError SQLite file {folder}/tasks.db cannot be written" in producer.output
        assert len(project.client(**settings).queue("jobs")) == exists


def test_an_add_to_a_full_disk_says_how_far_it_came(client):
    client.add_task("jobs", "first")
    connection = client._backend.store._database._connect()
    connection.execute("PRAGMA max_page_count = 1000")  # SQLite then acts as on a full disk
    with pytest.raises(StoreError, match="its disk is full") as raised:
        client.add_tasks("jobs", ["x" * 100] * 100_000)
    assert (raised.value.unsure, len(client.queue("jobs"))) == ([], 1 + len(raised.value.added))
    assert raised.value.added


@pytest.mark.skipif(
    not hasattr(resource, "prlimit"), reason="Only Linux can limit another process."
)
def test_a_worker_that_cannot_write_keeps_its_outcomes_until_it_can(project, client, ledger):
    task = client.add_task("jobs", step(hold, "held"))
    worker = project.start_worker()
    ledger.wait_for("holding")
    unlimited, family = resource.RLIM_INFINITY, worker.family()
    for pid in family:
        resource.prlimit(pid, resource.RLIMIT_FSIZE, (2000, unlimited))
    ledger.open_gate("held")
    worker.wait_for_output("Its disk may be full", timeout=10)
    assert task.status() == "running"
    for pid in family:
        resource.prlimit(pid, resource.RLIMIT_FSIZE, (unlimited, unlimited))
    assert (task.result(timeout=20), ledger.counts("start")) == ("held", {"held": 1})


def test_a_lock_that_is_held_is_an_outage_after_which_nobody_is_reaped(
    project, client, ledger, sqlite_file
):
    project.configure(LEASE_SECONDS=2, POOLSIZE_PER_WORKER=1)
    task = client.add_task("jobs", step(hold, "held"))
    busy = project.start_worker()
    ledger.wait_for("holding")
    idle = project.start_worker()
    wait_until(lambda: len(client.workers()) == 2)
    holder = project.start_script(HOLD_THE_LOCK.format(path=str(sqlite_file.path)))
    holder.wait_for_output("locked")
    holder.signal(signal.SIGSTOP)

    with ThreadPoolExecutor(4) as threads:
        began, adds = time.monotonic(), [threads.submit(client.add_task, "jobs") for _ in range(4)]
        assert task.status() == "running"  # reading needs no lock
        assert ["is locked by another process" in str(add.exception()) for add in adds] == [
            True
        ] * 4
    assert time.monotonic() - began < 10
    busy.wait_for_output("is locked by another process")
    busy.signal_all(signal.SIGSTOP)  # so the other comes first, and finds a lease that has run out
    holder.kill_all()
    idle.wait_for_output("answers again")
    busy.signal_all(signal.SIGCONT)
    assert_stays(lambda: ledger.counts("start") == {"held": 1}, seconds=3.5)
    ledger.open_gate("held")
    assert (task.result(timeout=20), "lost its lease" in busy.output) == ("held", False)


def test_all_move_on_together_from_a_file_that_is_deleted(project, client, sqlite_file):
    worker = project.start_worker()
    assert client.add_task("jobs", "before").result(timeout=20) == "before"
    for file in sorted(sqlite_file.path.parent.glob("tasks.db*"), reverse=True):
        if file.is_file():
            file.unlink()
    assert client.add_task("jobs", "after").result(timeout=20) == "after"
    worker.wait_for_output("lost its lease")


def test_a_connection_that_another_thread_closes_is_not_taken_for_cut_off(client, monkeypatch):
    client.add_task("jobs")

    def close_first(descriptor):
        monkeypatch.undo()
        client.close()  # as a fork does
        return os.fstat(descriptor)

    monkeypatch.setattr(os, "fstat", close_first)
    assert not client._backend.store._database.is_cut_off
    assert len(client.queue("jobs")) == 1


def test_a_producer_that_forks_shares_no_connection(project, client, sqlite_file):
    source = """
        import os, threading
        client = Conqueue(Configuration).client()
        adder = threading.Thread(target=lambda: [client.add_task("jobs") for _ in range(300)])
        adder.start()
        for _ in range(10):
            if not os.fork():
                for _ in range(20):
                    client.add_task("jobs")
                client.close()
                os._exit(0)
        adder.join()
        assert [os.wait()[1] for _ in range(10)] == [0] * 10
    """
    assert project.start_script(source).wait(timeout=60) == 0
    assert len(client.queue("jobs")) == 500
    assert sql(sqlite_file, "PRAGMA integrity_check") == [("ok",)]


def test_the_file_and_its_log_stop_growing_under_a_steady_load(project, sqlite_file):
    project.configure(RESULT_TTL=0.2)
    client, log = project.client(), Path(f"{sqlite_file.path}-wal")
    project.start_worker({"jobs": len})
    reader = """
        queue = Conqueue(Configuration).client().queue("jobs")
        while True:
            queue.stats()
    """
    project.start_script(reader), project.start_script(reader)
    sizes = []
    for _ in range(20):
        client.add_tasks("jobs", fast(2000, "x" * 1000))
        wait_until(lambda: sql(sqlite_file, "SELECT count(*) < 4000 FROM tasks")[0][0])
        sizes.append(max(sqlite_file.path.stat().st_size, log.stat().st_size))
    assert median(sizes[10:]) < 40_000_000  # the log alone would have over 100 MB by then


def test_a_backup_stops_no_writer_and_the_log_is_cut_back_after_it(
    project, sqlite_file, monkeypatch
):
    statements, connect, log = [], sqlite3.connect, Path(f"{sqlite_file.path}-wal")

    def connect_traced(*arguments, **options):
        connection = connect(*arguments, **options)
        connection.set_trace_callback(lambda text: statements.append(text[:40]))
        return connection

    monkeypatch.setattr(sqlite3, "connect", connect_traced)
    client = project.client()
    client.add_task("jobs")
    look, stop_the_writers = (f"PRAGMA wal_checkpoint({how})" for how in ("PASSIVE", "TRUNCATE"))
    with closing(connect(sqlite_file.path, isolation_level=None)) as backup:
        backup.execute("BEGIN")
        backup.execute("SELECT count(*) FROM tasks").fetchall()
        client.add_tasks("jobs", ["x" * 1_000_000] * 20)
        wait_until(lambda: client.add_task("jobs") and statements.count(look) >= 5)
        assert log.stat().st_size > 20_000_000
        assert stop_the_writers not in statements

    wait_until(lambda: client.add_task("jobs") and log.stat().st_size < 1_000_000)
    assert stop_the_writers in statements


def test_busy_threads_give_way_only_during_a_transaction(client):
    usual, store = sys.getswitchinterval(), client._backend.store
    during = store.transact(lambda _: sys.getswitchinterval(), writes=True, patience=1)
    assert (during < usual / 50, sys.getswitchinterval()) == (True, usual)
