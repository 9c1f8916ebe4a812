"""A private Cluster, and a private primary with a replica under Sentinel."""

from contextlib import ExitStack

from conqueue.store.redis.keys import cluster_base
from tests.support.redis_server import RedisServer, reserve_port
from tests.support.waiting import wait_until

QUICK_SYNC = ("--repl-diskless-sync-delay", "0")


class Servers(ExitStack):
    """`security` is a `tests.support.security.Security`."""

    def __init__(self, folder, security=None):
        super().__init__()
        self._folder = folder
        self._security = security

    def add(self, *arguments, **options):
        folder = self._folder / f"server-{len(list(self._folder.glob('server-*')))}"
        folder.mkdir()
        server = RedisServer(folder, *arguments, security=self._security, **options)
        return self.enter_context(server)

    def reserve_port(self):
        return self.enter_context(reserve_port()).getsockname()[1]


class Cluster(Servers):
    def start(self, *, replicas=False, node_timeout_ms=60_000):
        self._node_timeout_ms = node_timeout_ms
        self.primaries = [self._add_node() for _ in range(3)]
        for node, slots in zip(
            self.primaries, ["0 5460", "5461 10922", "10923 16383"], strict=True
        ):
            node.call("CLUSTER", "ADDSLOTSRANGE", *slots.split())
        self.replicas = [self._add_node() for _ in self.primaries if replicas]
        self.nodes = nodes = self.primaries + self.replicas
        for index, node in enumerate(nodes):
            node.call("CLUSTER", "SET-CONFIG-EPOCH", index + 1)
        for index, node in enumerate(nodes):
            for other in nodes[:index]:
                node.call("CLUSTER", "MEET", "127.0.0.1", other.port, other.bus_port)
        wait_until(lambda: all(self._knows_everyone(node) for node in nodes))
        for primary, replica in zip(self.primaries, self.replicas, strict=False):
            replica.call("CLUSTER", "REPLICATE", primary.call("CLUSTER", "MYID"))
        if replicas:
            wait_until(lambda: all(node.has_replica() for node in self.primaries))
            wait_until(lambda: all(n.call("CLUSTER", "NODES").count(b"slave") == 3 for n in nodes))
        self.hosts = ",".join(node.address for node in self.primaries)
        self.url = f"redis+cluster://{self.hosts}"
        return self

    def owner(self, shard):
        slot = self.slot(shard)
        return self.primaries[(slot > 5460) + (slot > 10922)]

    def slot(self, shard):
        return self.primaries[0].call("CLUSTER", "KEYSLOT", cluster_base("conqueue", shard))

    def move_slot(self, slot, source, target):
        """The steps that `redis-cli --cluster reshard` takes."""
        target_id = target.call("CLUSTER", "MYID")
        target.call("CLUSTER", "SETSLOT", slot, "IMPORTING", source.call("CLUSTER", "MYID"))
        source.call("CLUSTER", "SETSLOT", slot, "MIGRATING", target_id)
        while keys := source.call("CLUSTER", "GETKEYSINSLOT", slot, 2):
            source.call("MIGRATE", "127.0.0.1", target.port, "", 0, 5000, "KEYS", *keys)
        for node in (target, source):
            node.call("CLUSTER", "SETSLOT", slot, "NODE", target_id)

    def _add_node(self):
        bus = self.reserve_port()
        node = self.add(
            *("--cluster-enabled", "yes", "--cluster-port", str(bus), *QUICK_SYNC),
            *("--cluster-require-full-coverage", "no", "--cluster-replica-validity-factor", "0"),
            *(
                "--cluster-node-timeout",
                str(self._node_timeout_ms),
                "--repl-ping-replica-period",
                "1",
            ),
        )
        node.bus_port = bus
        return node

    def _knows_everyone(self, node):
        lines = node.call("CLUSTER", "NODES").splitlines()
        met = len(lines) == len(self.nodes) and not any(b"handshake" in line for line in lines)
        facts = node.call("CLUSTER", "INFO")
        return met and b"cluster_state:ok" in facts and b"slots_ok:16384" in facts


class Sentinels(Servers):
    """One sentinel, with a quorum of one."""

    def start(self, *, down_after_ms=1000):
        self.primary = self.add(*QUICK_SYNC)
        self.replica = self.add("--replicaof", "127.0.0.1", str(self.primary.port))
        wait_until(self.primary.has_replica)
        lines = [
            f"sentinel monitor main 127.0.0.1 {self.primary.port} 1",
            f"sentinel down-after-milliseconds main {down_after_ms}",
            "sentinel failover-timeout main 3000",
        ]
        if self._security:
            lines.append(f"sentinel auth-pass main {self._security.password}")
        self.sentinel = self.add("--sentinel", config="\n".join(lines))
        wait_until(
            lambda: (
                b"master-link-status', b'ok"
                in repr(self.sentinel.call("SENTINEL", "REPLICAS", "main")).encode()
            )
        )
        self.hosts = self.sentinel.address
        self.url = f"redis+sentinel://{self.hosts}/main"
        return self

    def primary_port(self):
        return int(self.sentinel.call("SENTINEL", "GET-MASTER-ADDR-BY-NAME", "main")[1])
