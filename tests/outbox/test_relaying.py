"""Each row becomes exactly one task, whatever happens to its relay."""

import pytest
import sqlalchemy as sa

from conqueue import StoreError, TaskNotFound
from conqueue.outbox import table
from conqueue.store.redis import dependencies
from conqueue.testing.contract.driver import Driver, ids, payloads
from tests.outbox.conftest import on_every_store, only_postgres, only_sqlite, rows_in
from tests.redis.harness import key


def add(client, engine, data=None, **options):
    with engine.begin() as connection:
        return client.add_task("jobs", data, transaction=connection, **options)


def run_all(app):
    """Returns their payloads. No trace of the tasks is kept."""
    child, ran = Driver(app, "worker.1"), []
    while batch := child.claim(100):
        ran += payloads(batch)
        child.succeed(batch, ttl_ms=0)
    child.leave()
    return ran


def forget_all(mover):
    while mover.forget(0):
        pass


def die_before_the_delete(mover):
    def die(*arguments):
        raise StoreError("killed")

    mover.database.delete = die
    with pytest.raises(StoreError, match="killed"):
        mover.move()


@on_every_store
@pytest.mark.parametrize("options", [{}, {"task_id": "own", "key": "k"}, {"unique": "u"}])
def test_a_row_whose_task_is_long_gone_is_not_added_again(
    app, client, engine, new_mover, relay, options
):
    add(client, engine, "once", **options)
    die_before_the_delete(new_mover())
    assert run_all(app) == ["once"]
    forget_all(new_mover())  # its row is still there, so it stays remembered
    relay()
    assert (run_all(app), rows_in(engine)) == ([], [])


@on_every_store
def test_a_relay_that_stalls_after_its_read_adds_nothing_again(
    app, client, engine, new_mover, relay
):
    slow = new_mover()
    add(client, engine, "first")
    slow.move()  # so that it knows an epoch
    add(client, engine, "first", key="k")
    slow.move()
    add(client, engine, "once", key="k")
    real_add, ran = slow.relay.add, []

    def add_much_later(arrivals):
        slow.relay.add = real_add
        forget_all(relay())
        ran.extend(run_all(app))
        return real_add(arrivals)

    slow.relay.add = add_much_later
    slow.move()
    assert (sorted(ran), run_all(app)) == (["first", "first", "once"], [])


@only_postgres
def test_a_relay_that_freezes_after_its_delete_holds_no_lock(client, engine, new_mover):
    add(client, engine)
    mover, seen = new_mover(), []

    @sa.event.listens_for(mover.database._engine, "after_cursor_execute")
    def look(connection, cursor, statement, *_):
        if statement.startswith("DELETE"):
            seen.append(rows_in(engine))

    mover.move()
    assert seen == [[]]


@only_postgres
def test_a_delete_waits_for_the_disk_even_where_commits_do_not(client, engine, new_mover):
    with engine.begin() as connection:
        connection.exec_driver_sql(f"""
            ALTER DATABASE {engine.url.database} SET synchronous_commit = off;
            CREATE TABLE seen (setting text);
            CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
                INSERT INTO seen VALUES (current_setting('synchronous_commit')); RETURN NULL;
            END $$;
            CREATE CONSTRAINT TRIGGER at_commit AFTER DELETE ON conqueue_outbox
                INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION note()
        """)
    add(client, engine)
    new_mover().move()
    with engine.connect() as connection:
        assert connection.exec_driver_sql("SELECT * FROM seen").all() == [("on",)]


@only_postgres
def test_commits_may_come_out_of_order(app, client, engine, relay):
    with engine.begin() as slow:
        client.add_task("jobs", "began first", transaction=slow)
        add(client, engine, "began second")
        forget_all(relay())
    relay()
    assert run_all(app) == ["began second", "began first"]


@only_sqlite
def test_nothing_is_left_in_redis_of_rows_that_are_gone(app, client, engine, relay, redis_server):
    with engine.begin() as connection:
        client.add_tasks("jobs", range(3000), unique=lambda n: n // 2, transaction=connection)
    mover = relay()
    mover.forget(60)
    assert redis_server.call("HLEN", key("relayed")) == 3000
    assert len(run_all(app)) == 1500
    redis_server.call("ZUNIONSTORE", key("alias_checks"), 1, key("alias_checks"), "WEIGHTS", 0)
    forget_all(mover)
    assert redis_server.call("KEYS", "*#relay*") == redis_server.call("KEYS", "*#alias*") == []


@only_sqlite
@on_every_store
@pytest.mark.parametrize("own", [{}, {"task_id": "own"}])
def test_the_id_of_a_merged_row_leads_to_the_holder(app, client, engine, relay, own):
    holder = client.add_task("jobs", "first", unique="u")
    merged = add(client, engine, "second", unique="u", **own)
    dependent = add(client, engine, "after", depends_on=merged)
    forget_all(relay())
    assert client.get_task(merged.id).info().id == holder.id
    assert dependent.dependencies() == [holder]
    assert merged.send("note", 1)
    assert merged.cancel()
    assert holder.status() == merged.status() == "cancelled"


@only_sqlite
def test_result_follows_a_merged_row(app, client, engine, relay):
    first, last = (add(client, engine, text, unique="u", debounce=0) for text in ("a", "b"))
    relay()
    child = Driver(app, "worker.1")
    batch = child.claim(9)
    assert (ids(batch), payloads(batch)) == ([first.id], ["b"])
    child.succeed(batch, "done")
    assert last.result(5) == "done"
    assert list(last.stream()) == []


@on_every_store
def test_rows_of_one_key_keep_their_order(app, client, engine, relay):
    with engine.begin() as connection:
        for number in range(1300):
            client.add_task("jobs", [number % 3, number], key=number % 3, transaction=connection)
    relay()
    ran = run_all(app)
    for task_key in range(3):
        assert [n for k, n in ran if k == task_key] == list(range(task_key, 1300, 3))


@only_sqlite
@on_every_store
def test_one_id_in_several_rows_is_one_task(app, client, engine, relay):
    with engine.begin() as connection:
        for task_key in range(20):
            client.add_task("jobs", task_key, task_id="own", key=task_key, transaction=connection)
    relay()
    assert run_all(app) == [0]


@only_sqlite
@on_every_store
def test_a_row_may_depend_on_one_of_its_own_transaction(client, engine, relay):
    with engine.begin() as connection:
        first = client.add_task("jobs", transaction=connection)
        second = client.add_task("jobs", depends_on=first, transaction=connection)
    assert relay().told == []
    assert second.info().waiting_for == "1 of its 1 parents"


@only_sqlite
def test_a_parent_that_keeps_no_result_waits_for_the_rows_that_name_it(
    app, client, engine, relay, monkeypatch
):
    with engine.begin() as connection:
        parent = client.add_task("jobs", "parent", transaction=connection)
        client.add_task("jobs", "dependent", depends_on=parent, transaction=connection)
    expect, ran = dependencies.expect, []
    monkeypatch.setattr(
        dependencies, "expect", lambda *given: ran.extend(run_all(app)) or expect(*given)
    )
    assert (relay().told, ran, run_all(app)) == ([], ["parent"], ["dependent"])


def test_a_row_that_cannot_be_added_is_kept_and_blocks_no_other(client, engine, relay):
    orphan = add(client, engine, depends_on="late")
    later = add(client, engine)
    mover = relay()
    mover.retry_refused()
    assert [task_id for task_id, _ in mover.told] == [orphan.id]
    assert later.status() == "queued"
    stats = client.outbox()
    assert (stats.waiting, stats.refused, stats.refused_id) == (0, 1, orphan.id)
    assert "'late', which is unknown" in stats.refused_because
    with pytest.raises(TaskNotFound, match=r"kept in the outbox.*'late'"):
        orphan.result()

    client.add_task("jobs", task_id="late")
    mover.retry_refused()
    assert (orphan.info().waiting_for, rows_in(engine)) == ("1 of its 1 parents", [])


@only_sqlite
def test_a_refused_row_can_be_cancelled(client, engine, relay):
    orphan = add(client, engine, depends_on="nobody")
    relay()
    assert client.handle(orphan.id).cancel()
    assert rows_in(engine) == []


@only_sqlite
def test_a_row_that_was_added_is_not_refused_once_its_parent_is_gone(
    app, client, engine, new_mover, relay, redis_server
):
    parent = client.add_task("jobs", "parent")
    add(client, engine, "dependent", depends_on=parent)
    die_before_the_delete(new_mover())
    assert run_all(app) == ["parent", "dependent"]
    redis_server.call("DEL", key("task", parent.id))
    assert (relay().told, rows_in(engine), run_all(app)) == ([], [], [])


@only_sqlite
@pytest.mark.parametrize(
    "damage",
    [
        {"payload": "{"},
        {"payload": "[1,\n2]"},
        {"kind": "x"},
        {"queue": "a b"},
        {"token": "a b"},
        {"options": '{"from_a_later_release": 1}'},
        {"options": '{"priority": "high"}'},
        {"options": '{"meta": "{"}'},
        {"options": '{"debounce_ms": 5}'},
        {"queue": "taken"},
    ],
)
def test_a_damaged_row_is_refused(app, client, engine, relay, redis_server, damage):
    redis_server.call("SET", key("ready", "taken"), "no list")
    add(client, engine, "bad")
    with engine.begin() as connection:
        connection.execute(table.update().values(damage))
    add(client, engine, "good")
    assert len(relay().told) == 1
    assert run_all(app) == ["good"]
    assert [bool(row.error) for row in rows_in(engine)] == [True]


@only_sqlite
def test_large_rows_are_read_a_few_at_a_time(app, client, engine, new_mover):
    with engine.begin() as connection:
        client.add_tasks("jobs", ["x" * 3_000_000] * 5, transaction=connection)
    mover = new_mover()
    assert [mover.move() for _ in range(4)] == [2, 2, 1, 0]


@only_postgres
def test_a_backlog_is_read_by_its_key_even_without_statistics(client, engine, new_mover):
    with engine.begin() as connection:
        connection.exec_driver_sql("ALTER TABLE conqueue_outbox SET (autovacuum_enabled = false)")
        client.add_tasks("jobs", range(20_000), transaction=connection)
    mover, plans = new_mover(), []

    @sa.event.listens_for(mover.database._engine, "before_cursor_execute")
    def explain(connection, cursor, statement, parameters, *_):
        if "ORDER BY" in statement:
            plans.append(str(cursor.execute(f"EXPLAIN {statement}", parameters).fetchall()))

    mover.move()
    assert plans
    assert not [plan for plan in plans if "Sort" in plan]
