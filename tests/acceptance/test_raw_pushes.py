"""Tasks that another language adds with RPUSH."""

import json

from tests.acceptance.actions import fail
from tests.support.steps import fast, step


def test_raw_pushes_keep_their_place_among_other_tasks(project, client, ledger, redis_connection):
    for number, name in enumerate(fast(300)):
        if number % 3:
            redis_connection.rpush("conqueue:jobs", json.dumps({"data": name}))
        else:
            client.add_task("jobs", name)
    assert redis_connection.llen("conqueue:jobs") == len(client.queue("jobs")) == 300
    project.drain(POOLSIZE_PER_WORKER=1)
    assert ledger.names("start") == fast(300)


def test_an_idle_worker_starts_a_raw_push_within_a_second(
    project, client, ledger, redis_connection
):
    project.start_worker()
    client.add_task("jobs", "the worker is up").result(timeout=20)
    for name in fast(3):
        redis_connection.rpush("conqueue:jobs", json.dumps({"data": name}))
        ledger.wait_for("start", name, timeout=1)


def test_a_raw_push_gets_a_fresh_id_and_takes_no_options(project, client, ledger, redis_connection):
    data = step(fail, "raw")
    entry = json.dumps({"data": data, "id": "mine", "retries": 0, "delay": 600})
    redis_connection.rpush("conqueue:jobs", entry, entry)
    project.drain(RETRY_BEHAVIOUR=(True, 1), RETRY_BACKOFF=(0, 0))
    failed = list(client.queue("jobs").tasks(status="failed"))
    assert len({task.id for task in failed} - {"mine"}) == 2
    assert [task.info().data for task in failed] == [data, data]
    assert ledger.counts("start") == {"raw": 4}


def test_json_as_editors_and_shells_write_it_is_read(project, ledger, redis_connection):
    entries = [b'\xef\xbb\xbf{"data": "bom"}', b'{"data": "crlf"}\r\n', b'\n {\n"data":"spaced"}']
    redis_connection.rpush("conqueue:jobs", *entries)
    project.drain(POOLSIZE_PER_WORKER=1)
    assert ledger.names("end") == ["bom", "crlf", "spaced"]


def test_unreadable_entries_fail_at_once_with_their_bytes(
    project, client, ledger, redis_connection
):
    unreadable = [
        *[b'{"data": {"url": "htt', b'{"data": "\xff\xfe"}', b"null", b"", b"[1]", b'{"date": 1}'],
        b'{"data": ' + b"[" * 100_000 + b"]" * 100_000 + b"}",
        *[bytes([first]) + b"binary" for first in range(256)],
    ]
    good = fast(len(unreadable))
    for entry, name in zip(unreadable, good, strict=True):
        redis_connection.rpush("conqueue:jobs", entry, json.dumps({"data": name}))
    project.drain()
    assert ledger.counts("start") == dict.fromkeys(good, 1)
    failed = [task.info() for task in client.queue("jobs").tasks(status="failed")]
    assert {info.data for info in failed} == set(unreadable)
    assert all(len(info.errors) == 1 and info.errors[0].message for info in failed)
    assert redis_connection.llen("conqueue:jobs:failed") == len(unreadable)
