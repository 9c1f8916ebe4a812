"""`conqueue add`."""

import re

import pytest


def payloads(client):
    return [task.info().data for task in client.queue("jobs").tasks()]


def test_it_prints_the_id_and_passes_options_on(cli, client):
    options = ["--delay", "60", "--key", "host", "--meta", '{"user": 7}']

    info = client.get_task(cli("add", "jobs", '{"n": 1}', *options).stdout).info()

    assert (info.data, info.key, info.meta) == ({"n": 1}, "host", {"user": 7})
    assert info.status == "scheduled"


def test_zero_is_an_option_like_any_other(cli, project, client):
    cli("add", "jobs", '"not a number"', "--retries", "0", "--id", "once")
    project.drain({"jobs": int})

    assert client.get_task("once").status() == "failed"


@pytest.mark.parametrize(
    ("arguments", "status", "complaint"),
    [
        (["hello"], 1, "single quotes"),
        ([], 2, "either a JSON payload or --file"),
        (["1", "--at", "2030-01-31 07:00"], 2, "with a zone"),
        (["1", "--delay", "nan"], 1, "delay"),
        (["1", "--meta", "[]"], 1, "meta"),
        (["1", "--depends-on", "nobody"], 4, "nobody"),
        (["--file", "missing.jsonl"], 2, "No such file"),
        (["--file", "-", "--unique", "u"], 2, "--each unique=url"),
    ],
)
def test_a_mistake_is_named_and_adds_nothing(cli, client, arguments, status, complaint):
    assert complaint in cli("add", "jobs", *arguments, status=status).stderr
    assert client.list_lengths() == {}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_is_read_as_people_save_it(cli, client, encoding):
    text = '{"a": "é\u2028"}\r\n\r\n  \r\n 2 \rnull'

    done = cli("add", "jobs", "--file", "-", "--json", input=text.encode(encoding))

    assert payloads(client) == [{"a": "é\u2028"}, 2, None]
    assert done.json["ids"] == list(client.queue("jobs").task_ids())


@pytest.mark.parametrize(
    "bad", [b"{oops", b"NaN", b'"caf\xe9"', b"[" * 201 + b"]" * 201], ids=lambda bad: repr(bad[:5])
)
def test_a_bad_line_is_named_and_nothing_is_added(cli, client, bad):
    done = cli("add", "jobs", "--file", "-", input=b"1\n" * 1500 + b"\n" + bad + b"\n2", status=1)

    assert "Line 1502 " in done.stderr
    assert "Nothing was added" in done.stderr
    assert client.list_lengths() == {}


def test_a_long_file_keeps_its_order_at_the_front(cli, client):
    last = client.add_task("jobs", "last")
    lines = "\n".join(map(str, range(1100)))

    ids = cli("add", "jobs", "--file", "-", "--at-front", "--json", input=lines).json["ids"]

    assert list(client.queue("jobs").task_ids()) == [*ids, last.id]
    assert [client.get_task(ids[n]).info().data for n in (0, 99, 100, 1099)] == [0, 99, 100, 1099]


def test_it_says_how_far_it_came_when_redis_fills_up(cli, client, redis_connection):
    redis_connection.config_set("maxmemory", redis_connection.info()["used_memory"] + 2_000_000)
    lines = f'"{"x" * 200}"\n' * 20_000

    done = cli("add", "jobs", "--file", "-", input=lines, status=3)

    redis_connection.config_set("maxmemory", 0)
    added = int(re.search(r"Added: lines 1 to (\d+)", done.stderr)[1])
    assert len(client.queue("jobs")) == added
    assert f"Not added: lines {added + 1} to 20000" in done.stderr


def test_priority_and_debounce(cli, client):
    flags = ["--priority", "-5", "--unique", "doc", "--debounce", "60,90"]
    first, last = (cli("add", "jobs", text, *flags).stdout.strip() for text in "12")
    info = client.get_task(first).info()
    assert (last, info.status, info.data, info.priority) == (first, "scheduled", 2, -5)
    assert "-5" in cli("show", first).stdout
    assert "needs unique" in cli("add", "jobs", "1", "--debounce", "2", status=1).stderr


def test_each_line_gives_its_own_options(cli, client):
    lines = '{"id": "a", "rank": 1}\n\n{"id": "b", "rank": 9}\n'
    flags = ["--file", "-", "--each", "task-id=id", "--each", "Priority=rank"]
    assert "Line 4" in cli("add", "jobs", *flags, input=lines + '{"id": "c"}', status=1).stderr
    assert client.stats() == []
    cli("add", "jobs", *flags, input=lines)
    assert list(client.queue("jobs").task_ids()) == ["b", "a"]
