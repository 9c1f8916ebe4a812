"""What a run leaves for the audit. All of it is seen from outside; times are time.monotonic()."""

import time
from dataclasses import dataclass, field
from enum import StrEnum


class Kind(StrEnum):
    """What can happen to a fleet."""

    CHILD_KILLED = "child killed"
    WORKER_KILLED = "worker killed"
    WORKER_FROZEN = "worker frozen"
    WORKER_STARTED = "worker started"
    DEPLOY = "deploy"
    LOG_STALLED = "log stalled"
    CONNECTIONS_DROPPED = "connections dropped"
    REPLIES_LOST = "replies lost"
    REDIS_RESTARTED = "Redis restarted"
    FAILOVER = "failover"
    COMMAND_REFUSED = "command refused"
    CHANNELS_REFUSED = "channels refused"
    LOCK_HELD = "write lock held"
    DISK_FULL = "disk full"
    PRODUCER_KILLED = "producer killed"
    SHOP_KILLED = "shop killed"
    RELAY_HELD = "relay held"
    POSTGRES_RESTARTED = "PostgreSQL restarted"
    POSTGRES_CRASHED = "PostgreSQL crashed"
    # The audit infers these.
    CRASH = "bad task crashed"
    HUGE_RESULT = "huge result on a thin link"
    CUT_OFF = "cut off for most of a lease"
    STOPPED_IN_OUTAGE = "stopped in an outage"
    MACHINE_STALLED = "machine stalled"


class Act(StrEnum):
    """What a durable handler notes."""

    ENTERED = "entered"
    CALLED = "called"  # a step or a receive, saved or not
    STARTED = "started"  # a step's function; the value is what it returns, and its idempotency key
    GOT = "got"  # a step's value, so the run is past its save
    RECEIVED = "received"
    SPAWNED = "spawned"
    JOINED = "joined"
    EMITTED = "emitted"
    COUNTED = "counted"  # a group's members
    RETURNED = "returned"
    LEFT = "left"  # by returning, or by any exception


@dataclass
class Fault:
    """`worker`, `pid` and `shards` narrow what it touched; None is all."""

    kind: Kind
    at: float = field(default_factory=time.monotonic)
    until: float = 0.0
    worker: str | None = None
    pid: int | None = None
    shards: set[int] | None = None
    detail: str = ""
    held: frozenset[str] = frozenset()  # the ids of the tasks that a killed worker had claimed

    def __post_init__(self):
        self.until = max(self.at, self.until)

    def touches(self, worker, shard=None):
        in_shard = shard is None or self.shards is None or shard in self.shards
        return self.worker in (None, worker) and in_shard


@dataclass(slots=True)
class Added:
    """A task that the producer tried to add. It is `accepted` if the add returned."""

    queue: str
    at: float
    id: str | None = None
    accepted: bool = True
    vice: str | None = None  # what a bad task does
    key: str | None = None
    parents: tuple[int, ...] = ()
    priority: int = 0


@dataclass(slots=True)
class Run:
    """One call of a handler."""

    worker: str
    pid: int
    shard: int | None  # None if the id does not tell
    start: float
    end: float | None = None


@dataclass(frozen=True, slots=True)
class Note:
    act: Act
    name: str
    value: object
    at: float


@dataclass(slots=True)
class NotedRun(Run):
    """One call of a durable handler. It has an `end` also if it left to wait."""

    id: str = ""
    notes: list[Note] = field(default_factory=list)


@dataclass(frozen=True)
class Sent:
    """A `send` that returned."""

    number: int
    is_new: bool
    at: float
    until: float


@dataclass(frozen=True)
class Order:
    """A committed order. It `follows` another if both have one key and one transaction."""

    id: str
    follows: str | None = None


@dataclass(frozen=True)
class Transaction:
    """One that a shop saw to its end. It had written its rows by `at`."""

    at: float
    until: float
    commits: bool


@dataclass(frozen=True)
class Edit:
    """A debounced add. It is `accepted` if it returned."""

    id: str | None
    accepted: bool = True


@dataclass(frozen=True)
class LostLease:
    worker: str
    name: str
    shard: int
    at: float


@dataclass(frozen=True)
class Leftover:
    """A task that a queue still lists at the end."""

    queue: str
    status: str
    error: str = ""


@dataclass
class Evidence:
    began: float
    ended: float
    tasks: dict[int, Added] = field(default_factory=dict)  # by number, in order of adding
    runs: dict[int, list[Run]] = field(default_factory=dict)  # by number, in order of starting
    faults: list[Fault] = field(default_factory=list)
    lost_leases: list[LostLease] = field(default_factory=list)
    leftovers: dict[str, Leftover] = field(default_factory=dict)  # by id
    bandwidths: dict[str, int] = field(default_factory=dict)  # of the workers on thin links
    busy_seconds: list[float] = field(default_factory=list)  # when no CPU was free
    worker_problems: list[str] = field(default_factory=list)
    damage: list[str] = field(default_factory=list)  # what a check of the file found
    # Durable tasks go by name.
    durable: dict[str, Added] = field(default_factory=dict)
    durable_runs: dict[str, list[NotedRun]] = field(default_factory=dict)
    messages: dict[str, list[Sent]] = field(default_factory=dict)
    streams: dict[str, list[str]] = field(default_factory=dict)
    crawls: list[str] = field(default_factory=list)  # the tasks that depend on a group
    results: dict[int, object] = field(default_factory=dict)  # of batch items, by number
    # Orders and documents go by name too.
    orders: dict[str, Order] = field(default_factory=dict)
    order_runs: dict[str, list[NotedRun]] = field(default_factory=dict)
    transactions: list[Transaction] = field(default_factory=list)
    outbox_rows: dict[str, str | None] = field(default_factory=dict)  # left at the end: any error
    edits: dict[str, list[Edit]] = field(default_factory=dict)
    document_runs: dict[str, list[NotedRun]] = field(default_factory=dict)
