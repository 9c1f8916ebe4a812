"""What an add tells its caller, and its around_add hooks."""

import asyncio

import pytest

from conqueue import TaskNotFound


@pytest.fixture
@staticmethod
def seen(app):
    """For each add: the ids before the yield, the ids after it, and `is_new`."""
    adds = []

    @app.around_add
    def watch(addition):
        before = list(addition.ids)
        yield
        adds.append((before, addition.ids, addition.is_new))

    return adds


@pytest.mark.parametrize("option", ["unique", "task_id"])
def test_only_the_add_that_stored_a_task_is_new(app, client, option):
    first, second = (client.add_task("jobs", n, **{option: "one"}) for n in range(2))
    assert (first.is_new, second.is_new, second.id) == (True, False, first.id)

    async def add(name):
        return (await app.async_client().add_task("jobs", **{option: name})).is_new

    assert [asyncio.run(add(name)) for name in ("one", "two")] == [False, True]


def test_handles_that_no_add_made_do_not_say(client):
    parent, large = client.add_tasks("jobs", [1, "x" * 5000])
    dependent = client.add_task("jobs", depends_on=parent)
    assert [task.is_new for task in (parent, large, dependent)] == [True] * 3
    found = [client.get_task(parent), *dependent.dependencies(), *client.queue("jobs").tasks()]
    assert [task.is_new for task in found] == [None] * 4


@pytest.mark.parametrize("option", ["unique", "task_id"])
def test_an_add_that_is_sent_again_after_a_lost_reply_is_still_new(client, harness, option):
    with harness.resending():
        assert client.add_task("jobs", **{option: "one"}).is_new is True
    assert len(client.queue("jobs")) == 1


def test_a_hook_sees_a_task_before_it_is_stored(app, client):
    before = []

    @app.task
    def greet(name: str) -> None: ...

    @app.around_add
    def look(addition):
        with pytest.raises(TaskNotFound):
            client.get_task(addition.ids[0])
        before.append((addition.ids[0], addition.type, addition.payloads[0]))
        yield

    infos = [task.info() for task in (greet.enqueue("Ada"), client.add_task("jobs", {"type": 1}))]
    assert before == [(info.id, info.type, info.data) for info in infos]
    assert [info.type for info in infos] == [greet.name, None]


@pytest.mark.parametrize("options", [{}, {"at_front": True}, {"key": "k"}], ids=str)
@pytest.mark.parametrize("meta", [{}, {"user": 7}], ids=str)
def test_the_ids_that_a_hook_saw_are_stored_each_with_its_payload(app, client, seen, options, meta):
    @app.around_add
    def change(addition):
        addition.meta.update(meta)
        yield

    items = [n if n % 400 else "x" * 5000 + str(n) for n in range(1100)]
    tasks = client.add_tasks("jobs", items, **options)
    ids = [task.id for task in tasks]
    assert seen == [(ids, ids, [True] * 1100)]
    assert [task.info().data for task in tasks[::50]] == items[::50]
    assert len(set(ids)) == 1100


def test_a_hook_learns_the_id_of_the_task_that_was_there(client, seen):
    first = client.add_task("jobs", unique="one")
    client.add_task("jobs", unique="one", task_id="own")
    assert seen == [([first.id], [first.id], [True]), (["own"], [first.id], [False])]


def test_a_hook_that_raises_before_its_yield_stores_nothing(app, client):
    @app.around_add
    def refuse():
        raise PermissionError
        yield

    with pytest.raises(PermissionError):
        client.add_task("jobs")
    assert client.stats() == []
