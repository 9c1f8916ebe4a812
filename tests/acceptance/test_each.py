"""Ids, unique strings, keys and priorities for each item of a bulk add."""

from operator import itemgetter

import pytest

from conqueue import ConfigError, Conqueue, StoreError
from tests.support.settings import configuration


def test_each_item_has_its_own_options_and_the_tasks_come_back_in_order(client):
    items = [{"id": f"id {n}", "site": n % 7, "rank": n % 3} for n in range(1300)]
    own = {"task_id": itemgetter("id"), "key": itemgetter("site"), "priority": itemgetter("rank")}
    tasks = client.add_tasks("jobs", iter(items), meta={"run": 1}, **own)
    assert [(task.id, task.is_new) for task in tasks] == [(item["id"], True) for item in items]
    for task, item in list(zip(tasks, items, strict=True))[::97]:
        info = task.info()
        assert (info.data, info.meta) == (item, {"run": 1})
        assert (info.key, info.priority) == (str(item["site"]), item["rank"])


@pytest.mark.parametrize("name", ["task_id", "unique"])
def test_a_repeat_within_an_add_or_of_an_earlier_one_is_not_new(client, name):
    earlier = client.add_task("jobs", "b", **{name: "b"})
    tasks = client.add_tasks("jobs", ["a", "b", None, "a", None], **{name: lambda item: item})
    assert [task.is_new for task in tasks] == [True, False, True, False, True]
    assert (tasks[1], tasks[3]) == (earlier, tasks[0])
    assert len(client.queue("jobs")) == 4


def test_one_id_under_many_keys_is_one_task(client):
    tasks = client.add_tasks("jobs", range(40), task_id=lambda n: "one", key=str)
    assert [task.is_new for task in tasks] == [True] + [False] * 39
    assert (len(client.queue("jobs")), tasks[-1].info().data) == (1, 0)


def test_members_of_a_group_are_unique_within_it(project, client):
    with client.group() as group:
        for _ in range(2):
            client.add_tasks("jobs", ["a", "b", "a"], unique=str, key=str, group=group)
    project.drain()
    assert (group.wait(20).added, group.stats().succeeded) == (2, 2)


def test_at_the_front_a_key_keeps_its_order(project, client, ledger):
    client.add_task("jobs", "last", key="a")
    names = [f"item {number}" for number in range(1100)]
    client.add_tasks("jobs", names, key=lambda item: "a", at_front=True)
    project.drain(POOLSIZE_PER_WORKER=1)
    assert ledger.names("start") == [*names, "last"]


def test_a_function_gets_the_arguments_of_each_call(store_url):
    app = Conqueue(configuration(REDIS_URL=store_url))
    reindex = app.task(name="reindex", unique=lambda doc, text: doc, debounce=60)(
        lambda doc, text: None
    )
    tasks = [*reindex.enqueue_many([(1, "a"), (2, "b"), (1, "c")]), reindex.enqueue(2, text="d")]
    assert [task.is_new for task in tasks] == [True, True, False, False]
    assert tasks[0].info().data["args"] == [1, "c"]


def test_a_bad_item_is_named_and_nothing_is_added(client):
    with pytest.raises(ConfigError, match=r"Item 2: key is 1\.5.* Nothing was added"):
        client.add_tasks("jobs", [1, 2, 1.5], key=lambda item: item)
    with pytest.raises(KeyError, match=r"function for key=.*'other': 2"):
        client.add_tasks("jobs", [{"site": 1}, {"other": 2}], key=itemgetter("site"))
    with pytest.raises(ConfigError, match="give a function of the item"):
        client.add_tasks("jobs", [1, 2], unique="same")
    assert client.stats() == []


def test_an_error_says_how_far_the_add_came(client, redis_server):
    redis_server.call(
        "CONFIG", "SET", "maxmemory", redis_server.connection.info()["used_memory"] + 2_000_000
    )
    with pytest.raises(StoreError, match="full") as raised:
        client.add_tasks("jobs", ["x" * 1000] * 5000, key=lambda item: "a")
    redis_server.call("CONFIG", "SET", "maxmemory", 0)
    assert raised.value.added == list(client.queue("jobs").task_ids()) != []
