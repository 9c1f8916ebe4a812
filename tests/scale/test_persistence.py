import pytest

from tests.support.topologies import QUICK_SYNC, Cluster, Servers
from tests.support.waiting import wait_until


@pytest.mark.parametrize(("copy", "warnings"), [(None, 1), ("file", 0), ("replica", 0)])
def test_a_worker_warns_once_of_a_redis_that_a_crash_would_empty(project, folder, copy, warnings):
    with Servers(folder) as servers:
        primary = servers.add(*QUICK_SYNC, "--appendonly", "yes" if copy == "file" else "no")
        if copy == "replica":
            servers.add("--replicaof", "127.0.0.1", str(primary.port))
            wait_until(primary.has_replica)

        project.configure(REDIS_URL=primary.url, POOLSIZE_PER_WORKER=2)
        worker = project.drain()

    assert worker.output.count("set appendonly yes") == warnings


def test_it_warns_if_any_node_of_a_cluster_is_such_a_redis(project, folder):
    with Cluster(folder) as cluster:
        project.configure(REDIS_URL=cluster.start().url)
        forgotten = next(node for node in cluster.nodes if node is not cluster.owner(0))
        for node in {*cluster.nodes} - {forgotten}:
            node.call("CONFIG", "SET", "appendonly", "yes")
        assert project.drain().output.count("set appendonly yes") == 1

        forgotten.call("CONFIG", "SET", "appendonly", "yes")
        assert project.drain().output.count("set appendonly yes") == 0
