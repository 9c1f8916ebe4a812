"""A task stays a record until something happens to it, and a record behaves as any task does."""

import re

import pytest

from conqueue.lib.codec import dump
from conqueue.store.redis import claiming
from conqueue.store.redis.connection.route import Route
from conqueue.testing.contract.driver import TTL_MS, Driver, ids, outcomes, payloads, successes
from conqueue.worker.child.sizing import MAX_BATCH
from tests.redis.harness import key, real_redis
from tests.redis.mishaps import noting_calls

OPTIONS = {
    "none": {},
    "retries": {"retries": 1, "timeout": 5},
    "meta": {"meta": {"key": '"due":"1', "tab": "\t\x04\x05"}},
    "keep_payload": {"keep_payload": True},
    "task_id": {"task_id": "invoice 7/é"},
    "an id like a format": {"task_id": "100%b %% %"},
    "an id as long as ours": {"task_id": "invoice-" + "7" * 20},
    "unique": {"unique": "a\tb"},
    "delay": {"delay": 60},
    "expires": {"expires": 3600},
    "at_front": {"at_front": True},
    "key": {"key": "a\t{}"},
}
OPTIONS["all"] = {name: value for one in OPTIONS.values() for name, value in one.items()}


def own_hashes(harness):
    return harness.call("KEYS", key("task", "*"))


@pytest.mark.parametrize("result", [1, "x" * 1000, "x" * 100_000], ids=["short", "1 KB", "100 KB"])
@pytest.mark.parametrize("options", OPTIONS.values(), ids=OPTIONS)
def test_no_option_wait_or_result_gives_a_task_a_hash(client, child, harness, options, result):
    task = client.add_task("jobs", {"text": "\t"}, **options)
    assert task.status() == ("scheduled" if "delay" in options else "queued")
    with pytest.raises(TimeoutError):
        task.result(timeout=0.01)
    child.catch_up(60_000)
    batch = child.claim()
    assert (payloads(batch), task.status()) == ([{"text": "\t"}], "running")
    child.succeed(batch, result)

    info = task.info()
    assert (info.status, task.status(), info.result) == ("succeeded", "succeeded", result)
    assert (info.key, info.meta) == (options.get("key"), options.get("meta", {}))
    assert info.data == ({"text": "\t"} if "keep_payload" in options else None)
    assert (info.worker, info.added_at <= info.started_at <= info.ended_at) == ("worker", True)
    assert own_hashes(harness) == []
    child.leave()
    assert [name for name in harness.leftovers() if "timers" not in name] == []


@pytest.mark.parametrize("options", OPTIONS.values(), ids=OPTIONS)
def test_a_record_that_fails_once_keeps_all_that_its_add_said(client, child, options):
    task = client.add_task("jobs", "payload", **options)
    child.catch_up(60_000)
    first = child.claim()
    child.settle(first, "retry")
    second = child.claim()
    for name in ("options", "key", "meta"):
        assert getattr(second.details[0], name) == getattr(first.details.get(0), name, None)
    if "unique" in options:
        again = client.add_task("jobs", 2, unique=options["unique"], key=options.get("key"))
        assert again == task
    child.succeed(second, "done")
    assert (task.result(), task.info().attempts, payloads(second)) == ("done", 2, ["payload"])


@pytest.mark.parametrize("serial", [True, False], ids=["serial", "concurrent"])
def test_the_largest_claim_can_be_handed_back_retried_and_settled(client, child, serial):
    child.replace_child(serial=serial)
    options = {"task_id": str, "unique": str, "expires": 3600, "keep_payload": True}
    tasks = client.add_tasks("jobs", range(MAX_BATCH + 1), **options)
    child.settle(first := child.claim(MAX_BATCH), "hand_back")
    second = child.claim(MAX_BATCH)
    assert payloads(first) == payloads(second) == list(range(MAX_BATCH))
    child.succeed(second, "x" * 1000, only=slice(1, None))
    child.settle(second, "retry", only=slice(1))
    assert [task.status() for task in tasks] == [
        "queued",
        *["succeeded"] * (MAX_BATCH - 1),
        "queued",
    ]


@pytest.mark.parametrize("result", [1, "x" * 1000], ids=["in a bucket", "apart"])
def test_a_result_line_can_be_a_parent_and_keeps_its_id_taken(client, child, result):
    parent = client.add_task("jobs", 1, meta={"a": 1})
    own = client.add_task("jobs", 2, task_id="own")
    child.succeed(child.claim(2), result)
    client.add_task("jobs", 3, depends_on=[parent, own])
    assert payloads(child.claim()) == [3]
    assert (parent.result(), parent.info().meta, own.result()) == (result, {"a": 1}, result)
    assert not client.add_task("jobs", 4, task_id="own").is_new


def test_an_own_id_that_looks_like_ours_joins_no_bucket(client, child, harness):
    task = client.add_task("jobs", 1, task_id="0" * 28)
    child.succeed(child.claim(), "done")
    assert (task.result(), harness.call("KEYS", key("results", "*"))) == ("done", [])


def test_an_id_whose_old_entry_is_still_in_a_list_runs_once_and_in_its_own_queue(
    app, client, child
):
    client.add_tasks("jobs", range(1500))
    first = client.add_task("jobs", "first", task_id="again", result_ttl=0)
    client.add_tasks("jobs", range(1500))
    first.cancel()
    client.add_task("other", "second", task_id="again")
    assert "again" not in [one for _ in range(4) if (b := child.claim(1000)) for one in ids(b)]
    assert payloads(Driver(app, "other.1", ["other"]).claim()) == ["second"]


def test_results_of_several_lifetimes_settle_in_one_call_and_expire_apart(client, child, harness):
    tasks = client.add_tasks("jobs", range(3))
    batch = child.claim(3)
    report = successes(batch, "usual", slice(1))
    report.outcomes += outcomes(batch, "succeed", 1000_000, b'"long"', slice(1, 2)).outcomes
    report.outcomes += outcomes(batch, "succeed", 0, b'"gone"', slice(2, 3)).outcomes
    with noting_calls() as called:
        child.deliver(report)
    assert (called, [task.result() for task in tasks[:2]]) == (["exchange"], ["usual", "long"])
    assert client.queue("jobs").activity().outcomes["succeeded"] == 3
    assert harness.call("PTTL", *harness.call("KEYS", key("results", "*"))) <= TTL_MS


def one_for_one(child, batch, result):
    child.runner.held.clear()
    child.session.report(successes(batch, result))
    return child.ask(1)


@real_redis
@pytest.mark.parametrize("result", [1, "x" * 1000], ids=["short", "1 KB"])
@pytest.mark.parametrize(
    "twist", ["none", "own ids", "watcher", "progress", "key", "paused", "raw", "limit", "rate"]
)
def test_the_short_way_for_one_task_leaves_what_the_long_way_does(
    app, client, harness, monkeypatch, twist, result
):
    def run():
        harness.call("FLUSHALL")
        client.close()
        limits = {"limit": {"max_running": 1}, "rate": {"rate": [1, 60_000]}}.get(twist, {})
        child = Driver(app, "worker.1", limits={"jobs": limits})
        own = twist == "own ids"
        tasks = [client.add_task("jobs", n, task_id=f"id {n}" if own else None) for n in range(3)]
        batch = child.claim()
        match twist:
            case "watcher":
                with pytest.raises(TimeoutError):
                    tasks[0].result(timeout=0.01)
            case "progress":
                child.store.save(batch.claim, tasks[0].id, "progress", b"[1,2]")
            case "key":
                client.add_task("jobs", "keyed", key="k")
            case "paused":
                client.queue("jobs").pause()
            case "raw":
                harness.call("LPUSH", key("ready", "jobs"), '{"data": "raw"}')
        following = one_for_one(child, batch, result)
        queue, info = client.queue("jobs"), tasks[0].info()
        claims = [
            re.sub(rb"\d{13}|\x01.*", b"", one) for one in harness.call("HVALS", key("claims"))
        ]
        return (
            following and payloads(following),
            [task.status() for task in tasks],
            (info.result, info.worker, info.progress, queue.stats().running, claims),
            (queue.activity().outcomes, harness.call("HLEN", key("claimed"))),
            sorted(re.sub("[0-9a-f]{28}", "", name) for name in harness.leftovers()),
        )

    short = run()
    monkeypatch.setattr(claiming, "_is_one_for_one", lambda *_: False)
    assert short == run()
    assert short[2][0] == result


@real_redis
def test_a_child_with_slow_tasks_takes_the_short_way_and_is_counted_exactly(client, child, harness):
    client.add_tasks("jobs", range(251))
    batch = child.claim()
    harness.call("CONFIG", "RESETSTAT")
    for _ in range(250):
        batch = one_for_one(child, batch, None)
    stats = harness.call("INFO", "commandstats").decode()
    calls = {name: int(count) for name, count in re.findall(r"cmdstat_(\w+):calls=(\d+)", stats)}
    assert calls["evalsha"] == 250 and calls["exists"] < 260  # the long way has two in each
    assert harness.call("LLEN", key("tallies", "jobs")) < 100
    assert client.queue("jobs").activity().outcomes["succeeded"] == 250


@real_redis
@pytest.mark.parametrize("twist", ["none", "a hash", "refused", "rescued"])
def test_a_batch_of_long_results_is_stored_whole_whatever_became_of_its_short_cuts(
    client, child, harness, monkeypatch, twist
):
    tasks = client.add_tasks("jobs", range(20), meta={"a": 1}, key="k")
    batch = child.claim(20)
    values = {task_id: f"{task_id} " * 50 for task_id in ids(batch)}
    report = successes(batch)
    report.results = [
        t + dump(v) + b"\n" for t, v in zip(batch.tickets, values.values(), strict=True)
    ]
    report.joined_ids = batch.joined_ids
    match twist:
        case "a hash":
            child.store.save(batch.claim, tasks[3].id, "progress", b"[1,2]")
        case "refused":
            monkeypatch.setattr(claiming, "_BLOB_MS", 0)  # which SET does not take
        case "rescued":
            child.settle_as_supervisor(report.with_only(report.results[:5], []))
    child.deliver(report)
    assert {task.id: task.result() for task in tasks} == values
    assert {task.info().meta["a"] for task in tasks} == {1}
    assert client.queue("jobs").activity().outcomes["succeeded"] == 20
    lifetimes = [harness.call("PTTL", name) for name in harness.call("KEYS", key("blob", "*"))]
    assert any(ms > TTL_MS - 10_000 for ms in lifetimes) == (twist in ("none", "a hash"))
    child.leave()
    assert harness.leftovers() == []


@real_redis
def test_a_blob_keeps_its_lifetime_when_its_call_is_sent_again(client, child, harness, monkeypatch):
    client.add_tasks("jobs", range(20))
    batch, send = child.claim(20), Route.evaluate_after
    monkeypatch.setattr(Route, "evaluate_after", lambda *call: (send(*call), send(*call))[1])
    child.succeed(batch, "x" * 1000)
    (blob,) = harness.call("KEYS", key("blob", "*"))
    assert harness.call("PTTL", blob) > TTL_MS - 10_000


def test_no_blob_is_kept_for_tasks_that_have_a_hash(client, child, harness):
    tasks = client.add_tasks("jobs", ["x" * 5000] * 20)
    child.succeed(child.claim(20), "y" * 1000)
    assert (tasks[7].result(), harness.call("KEYS", key("blob", "*"))) == ("y" * 1000, [])


def test_a_few_long_results_among_short_ones_stay_out_of_the_bucket(client, child, harness):
    tasks = client.add_tasks("jobs", range(200))
    batch = child.claim(200)
    report = successes(batch, "x" * 10_000, slice(8))
    report.results += successes(batch, 1, slice(8, None)).results
    child.deliver(report)
    assert (len(tasks[0].result()), tasks[8].result()) == (10_000, 1)
    assert (
        sum(harness.call("STRLEN", one) for one in harness.call("KEYS", key("results", "*")))
        < 20_000
    )
