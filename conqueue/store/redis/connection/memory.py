"""`memory://`: fakeredis in this process, running the same scripts."""

from conqueue.lib.importing import needs_extra
from conqueue.lib.settings import Settings
from conqueue.store.redis.connection.topology import Connection, Node, Topology

with needs_extra("testing"):
    import fakeredis
    import lupa  # type: ignore[import-untyped]  # noqa: F401  # fakeredis runs Lua with it


class Memory(Topology):
    """Apps in one process that give the same URL share a store."""

    in_process = True

    def __init__(self, settings: Settings, name: str) -> None:
        super().__init__(settings, {"host": f"conqueue-memory-{name}"})
        self.address = f"memory://{name}"

    def connection(self, node: Node, timeout: float) -> Connection:
        return fakeredis.FakeRedisConnection(**self.options(timeout))
