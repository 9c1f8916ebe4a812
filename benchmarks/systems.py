"""Everything that can be measured, by the name that --systems takes."""

from dataclasses import dataclass, field
from pathlib import Path

from machine import PostgresServer, RedisCluster, RedisServer, SqliteFile, SyncedPostgresServer

CHECKOUT = Path(__file__).resolve().parent.parent


@dataclass(frozen=True)
class System:
    adapter: str
    options: dict[str, str] = field(default_factory=dict)  # read by `option()` in the adapter
    server: type = RedisServer
    source: Path = CHECKOUT  # the folder that conqueue is imported from


PEERS = {
    "rq": System("rq"),
    "celery": System("celery"),
    "celery-prefork": System("celery", {"pool": "prefork"}),
    "dramatiq": System("dramatiq"),
    "huey": System("huey"),
    "saq": System("saq"),
    "taskiq-stream": System("taskiq", {"broker": "stream"}),
    "taskiq-list": System("taskiq", {"broker": "list"}),
    "streaq": System("streaq"),
    "bullmq": System("bullmq"),
    "pgqueuer": System("pgqueuer", server=PostgresServer),
}
# These run `steps` and nothing else.
DURABLE_PEERS = {
    "dbos": System("dbos", {"threads": "2", "synchronous_commit": "on"}, SyncedPostgresServer),
    "dbos-unsynced": System("dbos", server=PostgresServer),
}
# Each variant gets its own table of ratios to the best peer.
VARIANTS = {
    "conqueue": System("conqueue"),
    "conqueue-no-results": System("conqueue", {"RESULT_TTL": "0"}),
    "conqueue-decorated": System("conqueue", {"style": "decorated"}),
    "conqueue-async": System("conqueue", {"style": "async", "CONCURRENCY": "100"}),
    "conqueue-threads": System("conqueue", {"style": "sync", "CONCURRENCY": "100"}),
    "conqueue-gevent": System(
        "conqueue", {"style": "sync", "CONCURRENCY": "100", "POOL": "gevent"}
    ),
    "conqueue-keyed": System("conqueue", {"style": "keyed"}),
    "conqueue-cluster": System("conqueue", server=RedisCluster),
}
# These two are compared only with each other. Both wait for the disk at each commit.
ON_SQLITE = {
    "huey-sqlite": System("huey", server=SqliteFile),
    "conqueue-sqlite": System("conqueue", server=SqliteFile),
}
SYSTEMS = PEERS | DURABLE_PEERS | VARIANTS | ON_SQLITE
GROUPS = {"peers": list(PEERS), "variants": list(VARIANTS), "sqlite": list(ON_SQLITE)}
DEFAULT_SYSTEMS = [*PEERS, *DURABLE_PEERS, "conqueue"]
