"""How a file is named, and what it is like."""

import stat
from pathlib import Path

import pytest

from conqueue import BaseConfig, ConfigError, Conqueue, StoreError
from conqueue.testing import drain, in_memory


def title_of(app):
    return app._backend.store.title


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("CONQUEUE_STORE", "CONQUEUE_REDIS_URL"):
        monkeypatch.delenv(name, raising=False)


@pytest.mark.parametrize("url", ["sqlite:///{name}", " SQLite:///{name}\r\n", "sqlite:///{path}"])
@pytest.mark.parametrize("name", ["tasks.db", "my tâsks #1 %20.db"])
def test_a_path_is_taken_as_it_is_written_and_from_the_first_folder(
    tmp_path, monkeypatch, url, name
):
    app = Conqueue(STORE=url.format(name=name, path=tmp_path / name))
    assert list(tmp_path.iterdir()) == []  # making an app opens nothing
    monkeypatch.chdir("/")
    app.client().add_task("jobs", 1)
    assert (tmp_path / name).is_file()


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"STORE": "sqlite://tasks.db"}, "STORE cannot be read. Write sqlite:///tasks.db"),
        ({"STORE": "sqlite:///"}, "cannot be read"),
        ({"STORE": "sqlite:///tasks.db?mode=ro"}, "takes no options"),
        ({"STORE": "sqlite:///:memory:"}, "in_memory"),
        ({"STORE": "tasks.db"}, "STORE has no scheme.*sqlite:///tasks.db"),
        ({"STORE": "postgres://db/shop"}, "unknown scheme 'postgres'"),
        ({"STORE": Path("tasks.db")}, "type of STORE.*sqlite:///tasks.db"),
        ({"REDIS_URL": "sqlite:///tasks.db"}, "Give a sqlite URL as STORE"),
        ({"STORE": "sqlite:///tasks.db", "SHARDS": 1}, "SHARDS is a setting for Redis"),
        ({"STORE": "sqlite:///tasks.db", "WAIT_FOR_REPLICAS": 0}, "WAIT_FOR_REPLICAS is a"),
        ({"STORE": "sqlite:///tasks.db", "ALLOW_EVICTION": True}, "ALLOW_EVICTION is a"),
    ],
)
def test_a_wrong_setting_is_refused_with_its_fix(settings, complaint):
    with pytest.raises(ConfigError, match=complaint):
        Conqueue(**settings)


def test_store_wins_over_the_redis_settings_and_code_over_the_environment(monkeypatch):
    class OnRedis(BaseConfig):
        REDIS_URL = "redis://cache:1"

    monkeypatch.setenv("CONQUEUE_STORE", "sqlite:///variable.db")
    monkeypatch.setenv("CONQUEUE_REDIS_URL", "redis://variable:1")
    assert title_of(Conqueue(OnRedis, STORE="sqlite:///own.db")).endswith("own.db")
    assert title_of(Conqueue(OnRedis, STORE="redis://own:1")) == "Redis at own:1"
    assert title_of(Conqueue(OnRedis)) == "Redis at cache:1"
    assert title_of(Conqueue()).endswith("variable.db")


def test_a_test_leaves_the_file_alone(tmp_path):
    app = Conqueue(STORE="sqlite:///tasks.db")
    double = app.task(name="double")(lambda number: 2 * number)
    with in_memory(app):
        task = double.enqueue(2)
        assert (drain(app), task.result()) == (1, 4)
    assert list(tmp_path.iterdir()) == []


def test_every_file_is_private_to_its_owner(project, client, sqlite_file):
    project.start_worker(before="import os; os.umask(0)").wait_for_output("Worker started")
    assert client.add_task("jobs", "first").result(timeout=20) == "first"
    files = list(sqlite_file.path.parent.rglob("*"))
    assert {"tasks.db", "tasks.db-wal", "tasks.db-shm", "tasks.db-bells"} < {f.name for f in files}
    assert {stat.S_IMODE(file.stat().st_mode) & 0o077 for file in files} == {0}


def test_a_missing_folder_is_named_and_not_made(tmp_path):
    with pytest.raises(StoreError, match=r"nowhere/tasks\.db.*its folder does not exist"):
        Conqueue(STORE="sqlite:///nowhere/tasks.db").client().add_task("jobs")
    assert list(tmp_path.iterdir()) == []


def test_prefixes_that_differ_only_in_case_or_hold_quotes_stay_apart():
    names = ["shop", "Shop", "a'b\"; --"]
    clients = [Conqueue(STORE="sqlite:///tasks.db", PREFIX=name).client() for name in names]
    for count, client in enumerate(clients, 1):
        client.add_tasks("jobs", range(count))
    assert [len(client.queue("jobs")) for client in clients] == [1, 2, 3]
