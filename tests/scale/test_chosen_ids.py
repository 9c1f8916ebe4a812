"""On a Cluster, the ids that an around_add hook sees are the ones that are stored."""

from conqueue import Conqueue
from conqueue.store.contract import Full
from conqueue.store.redis.connection.link import Link
from tests.support.settings import configuration


def app_that_notes(cluster, before):
    app = Conqueue(configuration(REDIS_URL=cluster.url))

    @app.around_add
    def note(addition):
        before.extend(addition.ids)
        yield

    return app


def test_ids_name_the_shards_that_have_their_tasks(cluster):
    before = []
    app = app_that_notes(cluster, before)
    client = app.client()
    tasks = client.add_tasks("jobs", range(2500))
    tasks += [client.add_task("jobs", **{option: "a"}) for option in ("key", "unique")]
    assert before == [task.id for task in tasks]
    assert len({task.id[:2] for task in tasks[:2500]}) == 3
    for task in [*tasks[::500], *tasks[-2:]]:
        assert app._backend.store.run(int(task.id[:2], 16), "find_id", ids=[task.id])
    assert [client.add_task("jobs", task_id="own", key=k).is_new for k in "ab"] == [True, False]


def test_a_task_keeps_its_id_when_its_shard_is_passed_over(cluster, monkeypatch):
    before, run = [], Link.run
    app = app_that_notes(cluster, before)

    def refuse_in_the_named_shard(link, shard, name, /, *arguments, **inputs):
        if name == "add_records" and shard == int(before[0][:2], 16):
            raise Full("It is full.")
        return run(link, shard, name, *arguments, **inputs)

    monkeypatch.setattr(Link, "run", refuse_in_the_named_shard)
    task = app.client().add_task("jobs", 7)
    assert ([task.id], task.info().data) == (before, 7)
    assert not app._backend.store.run(int(task.id[:2], 16), "find_id", ids=[task.id])
