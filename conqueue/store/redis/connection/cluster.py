"""A Redis Cluster. It does the hashing and the failover; redis-py's client tells us the result."""

import math
import random
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import redis
from redis.cluster import ClusterNode, RedisCluster
from redis.exceptions import MovedError, RedisClusterException, SlotNotCoveredError

from conqueue.lib.exceptions import ConfigError
from conqueue.lib.settings import Settings
from conqueue.store.redis import keys
from conqueue.store.redis.connection.topology import Node, Topology

DEFAULT_SHARDS = 16
_ASK_SECONDS = 1.0
_ASK_AGAIN_SECONDS = 1.0


class Cluster(Topology):
    """Its state is only ever replaced whole, so threads and forks share it with no lock."""

    mode = "cluster"
    fails_over = True

    def __init__(
        self, settings: Settings, options: Mapping[str, Any], seeds: Sequence[Node]
    ) -> None:
        if options.get("db"):
            raise ConfigError("A Cluster has only database 0; use PREFIX to keep apps apart.")
        super().__init__(settings, {name: value for name, value in options.items() if name != "db"})
        shards = settings.shards or DEFAULT_SHARDS
        self.bases = [keys.cluster_base(settings.prefix, shard) for shard in range(shards)]
        self.address = ",".join(f"{host}:{port}" for host, port in seeds)
        self._seeds, self.first_node = list(seeds), seeds[0]
        self._nodes: Mapping[int, Node] = {}
        self._down_until: Mapping[Node, float] = {}
        self._doubted = True
        self._asked_at = -math.inf

    def node_of(self, shard: int, timeout: float, *, even_if_silent: bool = False) -> Node:
        stale = self._doubted and time.monotonic() > self._asked_at + _ASK_AGAIN_SECONDS
        if stale or not self._nodes:
            self._ask(timeout)
        node = self._nodes.get(shard)
        if node is None or (self._is_down(node) and not even_if_silent):
            self._doubted = True
            raise redis.ConnectionError(f"the node that has shard {shard} is down")
        return node

    def shards_on(self, node: Node | None) -> Iterable[int]:
        return [shard for shard in range(len(self.bases)) if self._nodes.get(shard) == node]

    def note_failure(self, node: Node | None, error: BaseException, seconds: float) -> None:
        self._doubted = True
        if isinstance(error, MovedError):
            self._asked_at = -math.inf
        elif node and isinstance(error, redis.TimeoutError):
            # Waiting for a silent node on behalf of each of its shards would starve the others.
            self._down_until = {**self._down_until, node: time.monotonic() + 3 * seconds}

    def _is_down(self, node: Node) -> bool:
        return time.monotonic() < self._down_until.get(node, 0)

    def _ask(self, timeout: float) -> None:
        known = list({*self._seeds, *self._nodes.values()})
        random.SystemRandom().shuffle(known)
        try:
            client = RedisCluster(
                startup_nodes=[ClusterNode(*node) for node in sorted(known, key=self._is_down)],  # type: ignore[no-untyped-call]
                require_full_coverage=False,
                **self.options(min(timeout, _ASK_SECONDS)),
            )
        except (RedisClusterException, redis.RedisError) as error:
            raise self._explain(error) from None
        finally:
            self._asked_at = time.monotonic()
        nodes = {}
        for shard, base in enumerate(self.bases):
            with suppress(SlotNotCoveredError):
                if node := client.get_node_from_key(base):  # type: ignore[no-untyped-call]
                    nodes[shard] = (node.host, node.port)
        client.close()
        self._nodes, self._doubted = nodes, False

    def _explain(self, error: BaseException) -> Exception:
        while error.__cause__:
            error = error.__cause__
        if "mode is not enabled" in str(error) or "support disabled" in str(error):
            fix = f"remove +cluster from {self.url_setting}"
            return ConfigError(f"Redis at {self.address} is not a Cluster; {fix}.")
        return error if isinstance(error, redis.RedisError) else redis.ConnectionError(str(error))
