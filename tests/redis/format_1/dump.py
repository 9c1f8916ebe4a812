"""Makes dump.jsonl, and loads it. To make it again: python -m tests.redis.format_1.dump

Only the code of 0.1.0 and a few raw pushes write to the Redis that is dumped. The file's first line
has the time and the tasks' ids, its second what 0.1.0's client reported, and each other one a key.
Nothing is edited but the folders in tracebacks. Loading moves every time forward by one amount, so
that the store is always a minute old.
"""

import json
import re
import tempfile
from pathlib import Path
from types import SimpleNamespace

from tests.redis.format_1 import releases
from tests.redis.format_1.app import QUEUES
from tests.support.project import ROOT, Project
from tests.support.redis_server import RedisServer
from tests.support.waiting import wait_until

PATH = Path(__file__).with_name("dump.jsonl")
SOON, LATE = 30, 3600  # seconds: once it is loaded, the first has passed and the second has not
AGE_MS = 60_000
FILLERS = 2002
LARGE = "x" * 4200


def load(connection):
    """Returns `.ids` by name, and the `.report` of 0.1.0."""
    text = PATH.read_text()
    made_at = json.loads(text.partition("\n")[0])["made_at"]
    shift = _now_ms(connection) - AGE_MS - made_at
    starts = "|".join(str(made_at // 10**7 + step) for step in (-1, 0, 1))  # within 2.7 hours
    text = re.sub(rf"(?:{starts})\d{{7}}", lambda time: str(int(time[0]) + shift), text)
    head, report, *keys = map(json.loads, text.splitlines())
    for key, command, expires_at, items in keys:
        connection.execute_command(
            command, key, *(i.encode(errors="surrogateescape") for i in items)
        )
        if expires_at > 0:
            connection.pexpireat(key, expires_at)
    return SimpleNamespace(ids=head["ids"], report=report)


def make():
    with tempfile.TemporaryDirectory() as name, RedisServer(folder := Path(name)) as server:
        code = Path(tempfile.mkdtemp(dir=folder))
        if not releases.export(code):
            raise SystemExit(f"git has no commit {releases.COMMIT} here.")
        settings = {"QUEUES": QUEUES, "RESULT_TTL": LATE, "POOLSIZE_PER_WORKER": 1}
        with Project(folder, REDIS_URL=server.url, **settings) as project:
            project.shows_output = False
            old = releases.Release(project, code, "old-host")
            ask = old.producer()
            ids = _fill(old, ask, project.ledger, server.connection)
            head = {"commit": releases.COMMIT, "made_at": _now_ms(server.connection), "ids": ids}
            lines = [head, ask(f"report(client, {ids})"), *_read_keys(server)]
    text = "".join(json.dumps(line, separators=(",", ":")) + "\n" for line in lines)
    PATH.write_text(text.replace(str(code), "/app").replace(str(ROOT), "/app"))


def _fill(old, ask, ledger, connection):
    ids = {}

    def add(queue, name, does=None, **options):
        data = {"name": name, **does} if does else name
        ids[name] = ask(f"client.add_task({queue!r}, {data!r}, **{options}).id")

    def call(name):
        ids[name] = ask(f"client.enqueue(ship, [{name!r}, Order(7, date(2020, 2, 29))]).id")

    def cancel(name):
        assert ask(f"client.handle({ids[name]!r}).cancel()")

    # Those that have had an attempt, or have ended without one.
    add("jobs", "succeeded")
    add("jobs", "succeeded-keyed", key='ké "y"')
    add("jobs", "succeeded-with-options", meta={"user": 7}, keep_payload=True)
    add("jobs", "succeeded-own-id", task_id="done-1")
    add("jobs", "succeeded-large", {"padding": LARGE})
    add("jobs", "succeeded-at-second-attempt", {"retry_in": 0})
    call("succeeded-call")
    add("jobs", "failed-1", {"fail": "No user 1"})
    add("jobs", "failed-2", {"fail": "No user 2"}, key="k")
    add("jobs", "failed-otherwise", {"fail": "Bad card"})
    add("jobs", "failed-by-parent", depends_on=ids["failed-1"])
    add("jobs", "retrying", {"retry_in": SOON})
    add("ordered", "retrying-ordered", {"retry_in": SOON}, key="r")
    add("ordered", "behind-retrying", key="r")
    add("jobs", "expired", expires=0.001)
    add("jobs", "cancelled")
    cancel("cancelled")
    for number in (1, 2, 3):
        add("rated", f"rated-{number}")
    add("rated-keys", "rated-key-1", key="a")
    add("rated-keys", "rated-key-2", key="a")
    ask(f"client.add_schedule('hourly', every={LATE}, queue='jobs', data='by-schedule')")
    ids["by-schedule"] = ask("client.run_schedule('hourly').id")
    worker = old.worker("jobs", "calls", *QUEUES)
    ledger.wait_for("start", "rated-key-1")
    ledger.wait_for("start", "succeeded-at-second-attempt", count=2)
    assert worker.stop() == 0

    # Those that run when their workers are killed.
    held = {"gate": "go"}
    for number in (1, 2, 3):
        add("jobs", f"running-{number}", held)
        add("capped", f"capped-{number}", held)
    add("jobs", "running-with-options", held, meta={"user": 8}, unique="running")
    add("jobs", "running-cancelled", held)
    add("ordered", "running-keyed", held, key="a")
    add("ordered", "behind-running", key="a")
    add("serial", "running-alone", held)
    workers = [old.worker("jobs", *QUEUES, CONCURRENCY=20), old.worker("serial")]
    wait_until(lambda: sum(n.startswith(("running", "capped")) for n in ledger.names("start")) == 9)
    for worker in workers:
        worker.kill_all()
    cancel("running-cancelled")

    # Those that no worker has seen.
    add("jobs", "queued")
    add("jobs", "queued-keyed", key="k")
    add("jobs", "queued-with-options", retries=3, timeout=60, meta={"a": "\t"}, keep_payload=True)
    add("jobs", "queued-own-id", task_id="order-1")
    add("jobs", "queued-unique", unique="once")
    add("jobs", "queued-large", {"padding": LARGE})
    add("jobs", "queued-at-front", at_front=True)
    add("jobs", "queued-expiring-late", expires=LATE, task_id="expiring")
    add("jobs", "queued-expiring-soon", expires=SOON)
    call("queued-call")
    connection.rpush("conqueue:jobs", '{"data":\t"raw-push"}')
    add("jobs", "delayed-soon", delay=SOON)
    add("jobs", "delayed-late", delay=LATE)
    add("jobs", "waiting", depends_on=[ids["queued"], ids["running-1"], ids["succeeded-own-id"]])
    add("jobs", "waiting-for-waiting", depends_on=ids["waiting"])
    ask("client.add_schedule('often', cron='* * * * *', timezone='Europe/Paris', queue='ticks')")
    add("paused", "paused")
    ask("client.queue('paused').pause()")

    connection.rpush("conqueue:long", *['{"data":0}'] * (FILLERS // 2))
    add("long", "cancelled-deep")
    add("long", "forgotten-deep", task_id="deep", result_ttl=0)
    connection.rpush("conqueue:long", *['{"data":0}'] * (FILLERS // 2))
    cancel("cancelled-deep")
    cancel("forgotten-deep")
    del ids["forgotten-deep"]
    return ids


def _read_keys(server):
    for key in sorted(server.call("KEYS", "*")):
        command, *read = {
            b"string": ("SET", "GET", key),
            b"hash": ("HSET", "HGETALL", key),
            b"list": ("RPUSH", "LRANGE", key, 0, -1),
            b"set": ("SADD", "SMEMBERS", key),
            b"zset": ("ZADD", "ZRANGE", key, 0, -1, "WITHSCORES"),
        }[server.call("TYPE", key)]
        found = server.call(*read)
        items = [found] if command == "SET" else found[::-1] if command == "ZADD" else found
        texts = [item.decode(errors="surrogateescape") for item in items]
        yield key.decode(), command, server.call("PEXPIRETIME", key), texts


def _now_ms(connection):
    seconds, microseconds = connection.time()
    return seconds * 1000 + microseconds // 1000


if __name__ == "__main__":
    make()
