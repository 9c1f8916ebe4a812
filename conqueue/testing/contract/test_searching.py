"""Previews, run_now, scans, and changes to many tasks."""

import pytest

from conqueue.lib import codec
from conqueue.lib.options import read_options
from conqueue.lib.outcomes import describe_error
from conqueue.lib.payloads import CALL, DATA
from conqueue.lib.records import LISTED, moment
from conqueue.lib.steps import Wait
from conqueue.testing.contract.driver import DEATH, ids, large
from conqueue.testing.contract.waiting import wait_until


def add_call(store, name, *args, **options):
    payload = codec.dump({"type": name, "args": args})
    return store.add("jobs", CALL, [payload], read_options(options) if options else None)[0][0]


def fail_all(child, error="E: it broke"):
    while batch := child.claim(250):
        child.settle(batch, "fail", body=describe_error(*error.split(": ")))


def add_failed(client, child, count, error="E: it broke"):
    tasks = client.add_tasks("jobs", range(count))
    fail_all(child, error)
    return [task.id for task in tasks]


def scan(store, status, between=lambda glances: None):
    """All that a scan gives. It calls `between` after each step but the last."""
    found, cursor = [], None
    for _ in range(100):
        glances, cursor = store.scan("jobs", status, cursor)
        assert len(glances) <= 1000
        found += glances
        if cursor is None:
            return found
        assert cursor.isascii()
        between(glances)
    pytest.fail("The scan does not end.")


def scanned_ids(store, status, between=lambda glances: None):
    return [glance.id for glance in scan(store, status, between)]


def a_moment_between(store):
    """All that has happened is by then, and all that happens next is after it."""
    now_ms = store.now_ms()
    wait_until(lambda: store.now_ms() > now_ms)
    return moment(now_ms)


def test_previews_come_in_order_in_any_status_with_their_functions(client, child):
    store = child.store
    done = client.add_task("jobs", "done")
    child.succeed(child.claim())
    failed = add_call(store, "shop.charge", 4711)
    fail_all(child)
    big = add_call(store, 'say "é"', "é" * 9000, key="k", delay=60)
    infos = store.previews([big, "gone", done.id, failed])
    assert [(info.id, info.status, info.type) for info in infos] == [
        (big, "scheduled", 'say "é"'),
        (done.id, "succeeded", None),
        (failed, "failed", "shop.charge"),
    ]
    assert infos[0].data.endswith("éé") and len(infos[0].data) < 300
    assert [info.data for info in infos[1:]] == [None, '{"type":"shop.charge","args":[4711]}']
    assert client.queue("jobs").page("failed") == infos[2:]


def test_a_raw_push_is_listed_with_a_function_that_it_names_last(client, harness):
    harness.push_raw("jobs", codec.dump({"args": ["x" * 9000], "type": "late"}), b"\xff{", "")
    infos = client.queue("jobs").page()
    assert [(info.type, info.data[:9]) for info in infos] == [
        ("late", '{"args":['),
        (None, "\ufffd{"),
        (None, ""),
    ]


def test_the_clock_is_that_of_the_tasks(client, child):
    before, task = child.store.now_ms(), client.add_task("jobs", 1)
    assert moment(before) <= task.info().added_at <= moment(child.store.now_ms())


@pytest.mark.parametrize("options", [{}, {"key": "k"}, {"unique": "u", "debounce": 60}])
def test_a_scheduled_task_runs_now_and_only_once(client, child, harness, options):
    task = client.add_task("jobs", 1, delay=60, **options)
    assert (task.run_now(), task.status(), task.info().due_at) == (True, "queued", None)
    assert not task.run_now()
    child.succeed(child.claim(5), ttl_ms=0)
    child.finish_chores(skip_ms=120_000)
    assert child.claim() is None
    child.leave()
    assert harness.leftovers() == []


@pytest.mark.parametrize("verb", ["retry", "unhandled"])
def test_a_task_between_attempts_runs_now(client, child, verb):
    task = client.add_task("jobs", 1)
    child.settle(child.claim(), verb, ms=60_000)
    assert task.run_now()
    assert ids(child.claim()) == [task.id]


def test_run_now_keeps_to_priorities_and_the_order_of_a_key(client, child):
    child.limit(ordered=True)
    first, second = client.add_tasks("jobs", [1, 2], key="k")
    child.settle(child.claim(), "retry", ms=60_000)
    third, fourth = client.add_tasks("jobs", [3, 4], key="k", delay=60)
    assert third.run_now() and fourth.run_now() and child.claim() is None
    assert first.run_now()
    for task in (first, second, third, fourth):
        batch = child.claim(5)
        assert ids(batch) == [task.id]
        child.succeed(batch)
    plain, urgent = client.add_task("jobs", 1), client.add_task("jobs", 2, delay=60, priority=5)
    assert urgent.run_now()
    assert ids(child.claim()) + ids(child.claim()) == [urgent.id, plain.id]


def test_run_now_leaves_any_other_task_alone(client, child):
    [failed] = add_failed(client, child, 1)
    running = client.add_task("jobs", 1)
    child.claim()
    waiting = client.add_task("jobs", 1, depends_on=[running], delay=60)
    for task_id, status in {failed: "failed", running.id: "running", waiting.id: "waiting"}.items():
        assert (child.store.run_now(task_id), child.store.get(task_id).status) == (False, status)
    assert not child.store.run_now("gone")


def test_a_task_that_sleeps_is_found_whole_and_does_not_run_now(client, child):
    task = client.add_task("jobs", "d" * 100, key="k" * 100, meta={"m": "m" * 100})
    child.settle(child.claim(), "retry", body=describe_error("E", "e" * 100))
    steps = child.steps(batch := child.claim())
    steps.load()
    nap = steps.wait("pz0 nap", 60_000, None)
    child.settle(batch, "wait", body=steps.describe([Wait([nap])]))
    assert (task.run_now(), task.status()) == (False, "waiting")
    [found] = scan(child.store, "waiting")
    assert [*map(len, (found.payload, found.key, found.meta, found.error))] == [102, 100, 108, 103]


def test_run_now_says_so_though_it_was_sent_twice(client, harness):
    task = client.add_task("jobs", 1, delay=60)
    with harness.resending():
        assert task.run_now()


def test_a_scan_gives_every_kind_of_task_under_its_status(client, child):
    store = child.store
    [failed] = add_failed(client, child, 1, "Échec: carte refusée")
    retried = client.add_task("jobs", "again", meta={"m": "é"}, key="clé")
    child.settle(child.claim(), "retry", ms=60_000)
    suspect = client.add_task("jobs", "suspect")
    for _ in range(2):
        child.claim()
        child.replace_child(DEATH)
    expected = {
        "queued": [
            client.add_task("jobs", data, **options).id
            for data in (1, "x" * 9000)
            for options in ({}, {"key": "k"}, {"priority": 5}, {"priority": -5})
        ],
        "scheduled": [retried.id, client.add_task("jobs", 1, delay=600).id],
        "waiting": [client.add_task("jobs", 1, depends_on=[retried]).id],
        "running": [],
        "failed": [failed],
    }
    expected[suspect.status()].append(suspect.id)
    found = {status: {one.id: one for one in scan(store, status)} for status in LISTED}
    assert {s: set(own) for s, own in found.items()} == {s: set(e) for s, e in expected.items()}
    again = found["scheduled"][retried.id]
    assert again == (retried.id, DATA, b'"again"', "", "clé", '{"m":"é"}', "ValueError: it broke")
    assert found["failed"][failed].error == "Échec: carte refusée"
    assert found["queued"][expected["queued"][7]].payload == codec.dump("x" * 9000)
    running = ids(child.claim(2))
    assert sorted(scanned_ids(store, "running")) == sorted(running)


def test_a_scan_gives_raw_pushes_whole_with_ids_that_last(client, child, harness):
    pushed = [b'{"data": "\\u00e9"}', b"\xff\x00 junk", b"", b'{"data": "%b"}' % (b"x" * 9000)]
    harness.push_raw("jobs", *pushed)
    found = scan(child.store, "queued")
    assert [glance.payload for glance in found] == pushed
    assert [glance.id for glance in found] == [*client.queue("jobs").task_ids()]


@pytest.mark.parametrize("status", ["queued", "scheduled", "running", "failed"])
def test_a_step_is_bounded_in_bytes(client, child, status):
    tasks = client.add_tasks("jobs", ["x" * 500_000] * 12, delay=60 * (status == "scheduled"))
    while status == "running" and child.claim(12):
        pass
    if status == "failed":
        fail_all(child)
    sizes = []
    found = scanned_ids(child.store, status, lambda glances: sizes.append(len(glances)))
    assert sorted(found) == sorted(task.id for task in tasks)
    assert sizes and max(sizes) <= 6


@pytest.mark.parametrize("status", LISTED)
@pytest.mark.parametrize("cursor", ["", "x", "é", "[]", "[1]", "5b315d00", "[1,2,3,[4,1e99]]"])
def test_a_false_cursor_is_refused(child, status, cursor):
    with pytest.raises(ValueError, match="cursor"):
        child.store.scan("jobs", status, cursor)


@large
def test_a_scan_of_failures_outlasts_retries_and_leaves_out_later_failures(client, child):
    failed = add_failed(client, child, 2300)
    a_moment_between(child.store)

    def retry_those_and_more(glances):
        a_moment_between(child.store)
        after = failed.index(glances[-1].id) + 1
        gone.update(extra := failed[after : after + 3])
        client.change_tasks("retry", [glance.id for glance in glances[::9]] + extra)
        client.change_tasks("delete", [glances[-1].id, failed[-1]])
        add_failed(client, child, 20)

    gone = {failed[-1]}
    found = scanned_ids(child.store, "failed", retry_those_and_more)
    assert [*dict.fromkeys(found)] == [one for one in failed if one not in gone]


@large
@pytest.mark.parametrize("options", [{}, {"key": "k"}, {"delay": 600}])
def test_a_scan_outlasts_cancels_and_ends_though_more_come(client, child, options):
    old = [task.id for task in client.add_tasks("jobs", range(2100), **options)]
    status, gone = "scheduled" if "delay" in options else "queued", set()

    def disturb(glances):
        if glances and glances[-1].id in old and len(gone) < 8:
            at = old.index(glances[-1].id)
            gone.update(some := [glances[0].id, *old[at : at + 3]])
            client.change_tasks("cancel", some)
        client.add_tasks(
            "jobs", range(1100), **options | ({"delay": 300} if "delay" in options else {})
        )

    assert set(scanned_ids(child.store, status, disturb)) >= set(old) - gone


@large
def test_a_scan_misses_nothing_behind_what_is_claimed_or_comes_back(client, child):
    old = [task.id for task in client.add_tasks("jobs", range(3300))]
    claimed = set()

    def overtake(glances):
        while len(claimed) < 1100:
            claimed.update(ids(batch := child.claim(250)))
            child.settle(batch, "retry")

    assert set(scanned_ids(child.store, "queued", overtake)) >= set(old) - claimed


@large
def test_a_scan_ends_though_workers_always_overtake_it(client, child):
    client.add_tasks("jobs", range(1100))

    def replace_all(glances):
        while batch := child.claim(1000):
            child.succeed(batch, ttl_ms=0)
        client.add_tasks("jobs", range(1100))

    assert len(scan(child.store, "queued", replace_all)) >= 1000


@large
def test_a_scan_finds_a_debounced_task_that_is_put_off_meanwhile(client, child):
    client.add_tasks("jobs", range(1100), delay=60)
    task = client.add_task("jobs", 1, unique="u", debounce=120)

    def edit(glances):
        client.add_task("jobs", 2, unique="u", debounce=600)

    assert task.id in scanned_ids(child.store, "scheduled", edit)


@pytest.mark.parametrize("action", ["retry_failed", "delete_failed"])
def test_what_has_failed_since_is_left(client, child, action):
    queue, old = client.queue("jobs"), add_failed(client, child, 3)
    late = client.add_task("jobs", "added before, and fails after")
    until = a_moment_between(child.store)
    new = [late.id, *add_failed(client, child, 2), old[0]]
    child.store.retry(old[0])
    fail_all(child)
    assert getattr(queue, action)(until=until) == 2
    assert [*queue.task_ids("failed")] == new


@pytest.mark.parametrize("options", [{}, {"key": "k"}, {"priority": 5}, {"delay": 60}])
def test_a_purge_leaves_what_was_added_since(client, child, options):
    queue, status = client.queue("jobs"), "scheduled" if "delay" in options else "queued"
    client.add_tasks("jobs", range(270), **options)
    until = a_moment_between(child.store)
    last, first = (client.add_task("jobs", 1, at_front=one, **options) for one in (False, True))
    assert queue.purge(until=until) == 270
    assert set(queue.task_ids(status)) == {first.id, last.id}


def test_a_purge_leaves_what_has_started_failed_or_fallen_due_since(client, child):
    queue = client.queue("jobs")
    running, started = client.add_tasks("jobs", [1, 2])
    batch, due = child.claim(), client.add_task("jobs", 3, delay=60)
    doomed = client.add_task("jobs", 4, depends_on=[due])
    until = a_moment_between(child.store)
    child.settle(batch, "retry", ms=60_000)
    child.settle(child.claim(), "later", ms=60_000)
    waiting = client.add_task("jobs", 5, depends_on=[due])
    due.run_now()
    assert queue.purge(until=until) == 1
    statuses = [task.status() for task in (running, started, due, waiting)]
    assert statuses == ["scheduled", "scheduled", "queued", "waiting"]
    assert doomed.id not in [*queue.task_ids("waiting")]


def test_a_purge_leaves_raw_pushes_that_lie_behind_a_newer_task(client, child, harness):
    harness.push_raw("jobs", '{"data": "old"}')
    until = a_moment_between(child.store)
    client.add_task("jobs", "new")
    harness.push_raw("jobs", '{"data": "newer"}')
    assert client.queue("jobs").purge(until=until) == 1
    assert [info.data for info in client.queue("jobs").page()] == ['"new"', '{"data": "newer"}']


@large
def test_failures_keep_their_order_while_a_group_is_deleted(client, child, harness):
    queue, kept = client.queue("jobs"), []
    for _ in range(3):
        kept += add_failed(client, child, 110, "Kept: it broke")
        add_failed(client, child, 110, "Doomed: it broke")
    [doomed] = (group for group in queue.failures() if group.error.startswith("Doomed"))

    def meanwhile():
        client.change_tasks("delete", kept[:140])
        kept[:] = kept[140:] + add_failed(client, child, 2, "Kept: it broke")

    with harness.resending(meanwhile):
        assert queue.delete_failed(group=doomed.id) == 330
    assert [*queue.task_ids("failed")] == kept


@pytest.mark.parametrize("count", [6, 300])
def test_many_failures_are_changed_by_id_in_the_order_given(client, child, count):
    queue, failed = client.queue("jobs"), add_failed(client, child, count)
    queued, retried = client.add_task("jobs", 1).id, failed[::-3]
    assert client.change_tasks("retry", [queued, "gone", *retried]) == count // 3
    assert client.change_tasks("delete", [*retried, *failed[1::3]]) == count // 3
    assert [*queue.task_ids("failed")] == failed[::3]
    assert [*queue.task_ids()] == [queued, *retried]
    assert sum(group.count for group in queue.failures()) == count // 3


def test_many_tasks_run_now_or_are_cancelled(client, child, harness):
    tasks = client.add_tasks("jobs", range(60), delay=60, result_ttl=0)
    assert client.change_tasks("run_now", [*tasks[5:], "gone"]) == 55
    assert client.change_tasks("run_now", tasks[4:]) == 1
    assert [*client.queue("jobs").task_ids()] == [task.id for task in (*tasks[5:], tasks[4])]
    assert [client.change_tasks("cancel", tasks) for _ in range(2)] == [60, 0]
    child.finish_chores(skip_ms=120_000)
    child.leave()
    assert harness.leftovers() == []


@pytest.mark.parametrize("by_id", [True, False])
def test_parents_are_retried_before_their_dependents(client, child, by_id):
    chain = [client.add_task("jobs", 0)]
    for _ in range(4):
        chain.append(client.add_task("jobs", 1, depends_on=chain[-1:]))
    fail_all(child)
    child.finish_chores()
    chain[1].retry()  # it fails again, and is now behind its dependents
    child.finish_chores()
    until = a_moment_between(child.store)
    if by_id:
        assert client.change_tasks("retry", reversed(chain)) == 5
    else:
        assert client.queue("jobs").retry_failed(until=until) == 5
    child.finish_chores()
    assert [task.status() for task in chain] == ["queued", *["waiting"] * 4]
