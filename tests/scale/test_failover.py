"""Servers that die, are cut off, or hand their slots over."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from conqueue import StoreError
from conqueue.store.redis import own_ids
from conqueue.store.redis.keys import cluster_base
from conqueue.store.redis.layout import shard_in_id
from tests.acceptance.actions import hold
from tests.support.steps import step
from tests.support.topologies import Cluster, Sentinels
from tests.support.waiting import wait_until


@pytest.fixture(params=["sentinel", "cluster"])
def pair(request, project, folder):
    """A primary and its replica. On a Cluster, they have the key "here"."""
    if request.param == "sentinel":
        with Sentinels(folder) as servers:
            project.configure(REDIS_URL=servers.start().url, LEASE_SECONDS=3)
            yield servers.primary, servers.replica
    else:
        with Cluster(folder) as servers:
            servers.start(replicas=True, node_timeout_ms=1500)
            project.configure(REDIS_URL=servers.url, LEASE_SECONDS=3)
            primary = servers.owner(project.client()._backend.store.topology.shard_of("here"))
            yield primary, servers.replicas[servers.primaries.index(primary)]


@contextmanager
def load(client, **options):
    """Adds tasks all the while. Gives the names whose add returned, and the errors."""
    accepted, errors, done = [], [], threading.Event()

    def add():
        for number in itertools.count():
            try:
                client.add_task("jobs", name := f"task-{number}", **options if number % 2 else {})
                accepted.append(name)
            except StoreError as error:
                errors.append(error)
            if done.wait(0.001):
                return

    thread = threading.Thread(target=add)
    thread.start()
    try:
        yield accepted, errors
    finally:
        done.set()
        thread.join()


def wait_for_more(accepted, count=200):
    target = len(accepted) + count
    wait_until(lambda: len(accepted) >= target, timeout=60)


def is_primary(server):
    return server.call("ROLE")[0] == b"master"


def test_every_accepted_task_runs_after_the_primary_is_killed(project, ledger, pair):
    primary, replica = pair
    project.start_worker()
    with load(project.client(), key="here") as (accepted, _):
        wait_for_more(accepted)
        primary.kill()
        wait_until(lambda: is_primary(replica), timeout=60)
        wait_for_more(accepted)
    wait_until(lambda: set(accepted) <= set(ledger.names("end")), timeout=40)


@pytest.mark.parametrize("cut", ["silently", "by closing"])
def test_adds_raise_while_the_replica_is_cut_off(project, ledger, pair, cut):
    primary, replica = pair
    project.client().add_task("jobs", "before", key="here")
    if cut == "silently":
        replica.freeze()
    else:
        replica.call("CONFIG", "SET", "masterauth", "wrong")
        primary.call("CLIENT", "KILL", "TYPE", "replica")
    with pytest.raises(StoreError, match="0 of 1 replicas confirmed") as raised:
        project.client().add_task("jobs", "during", key="here")
    assert (raised.value.added, len(raised.value.unsure)) == ([], 1)
    primary.kill()
    replica.thaw()
    wait_until(lambda: is_primary(replica), timeout=60)
    project.start_worker()
    ledger.wait_for("end", "before", timeout=40)


def test_a_step_and_a_message_wait_for_the_replica_and_outlast_a_failover(project, ledger, pair):
    primary, replica = pair
    client = project.client()
    plan = [["step", "a"], ["step", "b", "hold"], ["step", "c"], ["receive", "go"]]
    task = client.enqueue("plain", plan, key="here")
    task.send("go", "safe")
    source = "from tests.acceptance.durable_app import app\napp.worker().listen_tasks()"
    worker = project.start_script(source)
    ledger.wait_for("step", "b")
    replica.freeze()
    ledger.open_gate("b")
    with pytest.raises(StoreError, match="0 of 1 replicas confirmed"):
        task.send("other")
    worker.wait_for_output("waits to save its progress")
    assert ledger.names("step") == ["a", "b"]
    primary.kill()
    replica.thaw()
    wait_until(lambda: is_primary(replica), timeout=60)
    ledger.wait_for("step", "c", timeout=60)
    assert (task.result(timeout=60)[-1], ledger.counts("step")["a"]) == ("safe", 1)


def test_a_client_and_a_worker_on_a_demoted_primary_find_the_new_one(project, ledger, folder):
    with Sentinels(folder) as servers:
        project.configure(REDIS_URL=servers.start(down_after_ms=10_000).url, WAIT_FOR_REPLICAS=0)
        client = project.client()
        project.start_worker()
        client.add_task("jobs", "before").result(timeout=20)
        servers.sentinel.call("SENTINEL", "FAILOVER", "main")
        wait_until(lambda: servers.primary_port() == servers.replica.port)
        servers.primary.call("REPLICAOF", "127.0.0.1", servers.replica.port)
        assert client.add_task("jobs", "after").result(timeout=20) == "after"


def test_slots_move_under_load_with_no_error_and_no_loss(project, ledger, folder):
    with Cluster(folder) as cluster:
        project.configure(REDIS_URL=cluster.start().url)
        client = project.client()
        keyed = client._backend.store.topology.shard_of("here")
        project.start_worker()
        with load(client, key="here", meta={}) as (accepted, errors):
            for shard in {keyed, 0, 1, 2, 3}:
                wait_for_more(accepted, 100)
                source = cluster.owner(shard)
                target = next(node for node in cluster.primaries if node is not source)
                cluster.move_slot(cluster.slot(shard), source, target)
            wait_for_more(accepted, 100)
        wait_until(lambda: len(ledger.entries("end")) >= len(accepted))
        assert (errors, sorted(ledger.names("start"))) == ([], sorted(accepted))


@pytest.mark.parametrize("fault", ["kill", "freeze"])
def test_work_goes_on_in_the_other_shards_while_a_node_is_down(project, folder, fault):
    with Cluster(folder) as cluster:
        project.configure(REDIS_URL=cluster.start(node_timeout_ms=1500).url)
        project.start_worker()
        project.client().add_task("jobs", "warm").result(timeout=20)
        lost = cluster.primaries[1]
        getattr(lost, fault)()
        client = project.client()
        tasks = [client.add_task("jobs", str(number)) for number in range(48)]
        assert [task.result(timeout=30) for task in tasks] == [str(n) for n in range(48)]
        assert lost not in {cluster.owner(shard_in_id(task.id)) for task in tasks}


def test_an_unsure_add_that_is_repeated_stays_unsure_while_the_replica_is_cut_off(project, pair):
    _, replica = pair
    client = project.client()
    client.add_task("jobs", "before", key="here")
    replica.freeze()
    for _ in range(2):
        with pytest.raises(StoreError, match="0 of 1 replicas confirmed") as raised:
            client.add_task("jobs", "once", key="here", task_id="invoice")
        assert raised.value.unsure == ["invoice"]


def test_one_id_that_is_added_at_once_with_different_keys_is_stored_once(project, cluster):
    client = project.client(REDIS_URL=cluster.url)
    with ThreadPoolExecutor(8) as threads:
        for task_id in map(str, range(20)):
            adds = [
                threads.submit(client.add_task, "jobs", key=f"key {n}", task_id=task_id)
                for n in range(8)
            ]
            assert {add.result().id for add in adds} == {task_id}
    assert len(client.queue("jobs")) == 20


def test_a_repeated_add_stores_the_task_if_a_failover_loses_it_meanwhile(
    project, cluster, monkeypatch
):
    client = project.client(REDIS_URL=cluster.url)
    client.add_task("jobs", "first", task_id="invoice")
    find = own_ids._find

    def find_and_then_lose(link, task_id):
        found = find(link, task_id)
        for node in cluster.nodes:
            node.call("FLUSHALL")
        return found

    monkeypatch.setattr(own_ids, "_find", find_and_then_lose)
    assert client.add_task("jobs", "again", task_id="invoice").info().data == "again"


def test_a_full_cluster_refuses_at_once_and_keeps_its_connections(project, folder):
    with Cluster(folder) as cluster:
        client = project.client(REDIS_URL=cluster.start().url)
        client.add_tasks("jobs", range(16_000))
        for node in cluster.nodes:
            node.call("CONFIG", "SET", "maxmemory", 1)
            node.connection.config_resetstat()
        for _ in range(2):
            with pytest.raises(StoreError, match="is full"):
                client.add_task("jobs", 1)
        stats = [node.connection.info("all") for node in cluster.nodes]
        assert sum(one["cmdstat_evalsha"]["calls"] for one in stats) == 2 * 16
        assert sum(one["total_connections_received"] for one in stats) == 0


def test_a_claim_that_its_child_does_not_know_of_returns_from_a_shard_with_no_other_task(
    project, ledger, cluster
):
    project.configure(REDIS_URL=cluster.url)
    client = project.client()
    project.start_worker(POOLSIZE_PER_WORKER=1)
    task = client.add_task("jobs", step(hold, "held"))
    ledger.wait_for("holding")
    node = cluster.owner(shard := shard_in_id(task.id))
    names = node.call("KEYS", cluster_base("conqueue", shard) + "*")
    replicated = {name: node.call("DUMP", name) for name in names}
    ledger.open_gate("held")
    task.result(timeout=20)

    with node.connection.pipeline() as failover:  # to a replica that missed the outcome
        failover.delete(*node.call("KEYS", cluster_base("conqueue", shard) + "*"))
        for name, value in replicated.items():
            if value:
                failover.restore(name, 0, value)
        failover.execute()
    assert task.result(timeout=20) == "held"
    assert ledger.counts("end") == {"held": 2}
