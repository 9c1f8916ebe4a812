"""What a search's text matches, how a payload is put in words, and going on with a search."""

import asyncio
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from conqueue import ConfigError, Conqueue
from conqueue.lib import codec, phrasing
from conqueue.lib.matching import Phrase
from conqueue.lib.payloads import CALL, DATA, RAW
from conqueue.store.previewing import preview
from conqueue.store.records import TaskRecord


@pytest.fixture
def app(tmp_path):
    return Conqueue(STORE=f"sqlite:///{tmp_path}/tasks.db")


def is_found(text, kind, payload):
    phrase = Phrase(text)
    matches = phrase.is_in(phrasing.of_payload(kind, payload))
    assert phrase.may_be_in(payload.decode(errors="replace"), is_foreign=kind == RAW) or not matches
    return matches


def in_a_list(kind, payload):
    return phrasing.of_preview(preview(TaskRecord(kind=kind, payload=payload), 10**6, None))


@pytest.mark.parametrize(
    ("text", "data", "expected"),
    [
        ("order 4711", {"order": 4711}, True),
        ("order=4711", "Order\n4711", True),
        ("order 4711", {"order": 1, "total": 4711}, False),
        ("4711", 147110, True),
        ('"4711"', 147110, False),
        ('"4711"', "paid\n4711", True),
        ("MÜLLER", "müller", True),
        ("istanbul", "İSTANBUL", True),
        ("ΟΔΟΣ", "οδος", True),
        ("東京 😀", "東京, 😀", True),
        (r"C:\temp", r"c:\temp\x", True),
        (r"\temp", "hemp", False),
        (r"\n", "no line break", False),
        (r"\"hi\"", 'say "hi"', True),
        ("order #4711", {"order": 4711}, True),
        ("“order 4711”", "order #4711", True),
        ("0.00001", 0.00001, True),
        (".*", "anything", False),
        ("(a+)+$[", "x(a+)+$[", True),
        ("\\", "a\\b", True),
        ('"', 1, False),
        ("\ufeff 7 ", 7, True),
        ("hunter2", "https://ann:hunter2@example.org/", False),
    ],
)
def test_what_text_matches(text, data, expected):
    assert is_found(text, DATA, codec.dump(data)) == expected
    assert is_found(text, RAW, json.dumps({"data": data}).encode()) == expected  # with \u escapes


def test_a_raw_push_may_escape_any_character():
    assert is_found("ab/c", RAW, rb'{"data": "\u0061b\/c"}')


@settings(max_examples=150, deadline=None, database=None, derandomize=True)
@given(st.text('aiIİ\u0131ß\u017fKk\\n\n"é😀 :0', max_size=8), st.data())
def test_any_part_of_what_is_shown_is_found(value, data):
    payload = codec.dump({"type": "f", "args": [value, None, True]})
    shown = phrasing.of_payload(CALL, payload)
    start = data.draw(st.integers(0, len(shown) - 1))
    part = shown[start : data.draw(st.integers(start + 1, len(shown)))]
    # In quotes, it would have to be whole words.
    assert is_found(part.lstrip('" ') or '"' * ('"' in part), CALL, payload)


def test_long_runs_of_separators_take_no_time():
    assert not Phrase("a " * 200 + "b").is_in(("a" + "\\n \\" * 30) * 300)


@pytest.mark.parametrize("text", [None, b"x", 7, "x" * 501])
def test_what_is_no_text_is_refused(text):
    with pytest.raises(ConfigError, match="text to search for"):
        Phrase(text)


def test_a_match_far_into_a_text_is_marked_with_the_start():
    pieces = Phrase("<b>").mark("start " + "x" * 500 + "<B>" + "y" * 500, 80)
    assert [piece for piece, is_match in pieces if is_match] == ["<B>"]
    text = "".join(piece for piece, _ in pieces)
    assert text.startswith("start ") and text.endswith("y…") and len(text) < 90


@pytest.mark.parametrize(
    ("kind", "payload", "words"),
    [
        (
            CALL,
            b'{"type":"a.b","args":[1,"null"],"params":{"x":[true]}} ',
            'a.b(1, "null", x=[True])',
        ),
        (CALL, b'{"type":"job","name":"n","params":{}}', 'job("n")'),
        (DATA, b'{"type":"a.b","args":[null]}', '{"type": "a.b", "args": [null]}'),
        (DATA, b"%d" % 10**40, str(10**40)),
        (RAW, rb'{"params": [], "args": ["\u00e9"], "type": "f"}', 'f("é")'),
        (RAW, b"\xff junk", "\ufffd junk"),
        (RAW, rb'\ud800"', r'\ud800"'),
    ],
)
def test_a_payload_in_words(kind, payload, words):
    assert phrasing.of_payload(kind, payload) == words
    assert in_a_list(kind, payload).startswith(words[:-1])


@pytest.mark.parametrize("kind", [CALL, RAW])
def test_a_preview_may_be_cut_anywhere(kind):
    tail = ["😀\n\\", {"url": "https://ann:hunter2@example.org/", "n": [-1.5e-9, None]}]
    for length in range(60, 190):
        call = {"type": "f", "args": ["x" * length, *tail]}
        foreign = json.dumps(dict(reversed(call.items()))).replace("/", "\\/").encode()
        words = in_a_list(kind, codec.dump(call) if kind == CALL else foreign)
        assert words.startswith('f("xxx') and "\ufffd" not in words
        assert "ann:h" not in words.encode().decode()


def test_a_search_goes_on_elsewhere_and_only_for_the_same_thing(app):
    client = app.client()
    tasks = client.add_tasks("jobs", [f"n{number}" for number in range(1100)])
    search = client.queue("jobs").search('"n1050"', status="queued")
    assert (search.step(), search.looked_at) == ([], 1000)
    assert [*client.search('"n1050"', status="queued", after=search.next)] == [tasks[1050]]
    for queue, text, status in [
        ("jobs", '"n1050"', "failed"),
        ("jobs", "n", "queued"),
        ("a", '"n1050"', "queued"),
    ]:
        with pytest.raises(ConfigError, match="the same thing"):
            client.queue(queue).search(text, status=status, after=search.next)
    for after in ("", "zz", "ff", 7, search.next[:-2]):
        with pytest.raises(ConfigError, match="the same thing"):
            [*client.search('"n1050"', status="queued", after=after)]


def test_a_search_looks_at_keys_and_meta_and_goes_by_type(app):
    client = app.client()
    keyed, noted = client.add_task("a", 1, key="Zoë"), client.add_task("b", 1, meta={"by": "zoë"})
    call = client.add_call("b", {"type": "greet", "args": ["zoë"]}, delay=60)
    client.add_task("b", {"type": "greet"})
    assert {*client.search("ZOË")} == {keyed, noted, call}
    assert [*client.search("", type="greet")] == [call]


def test_the_async_client_searches_and_changes(app):
    task = app.client().add_task("jobs", "order 4711", delay=60)

    async def main():
        client = app.async_client()
        [found] = [one async for one in client.queue("jobs").search("4711")]
        assert (found.id, await found.run_now()) == (task.id, True)
        assert [one.id async for one in client.search("4711", status="queued")] == [task.id]
        return await client.change_tasks("cancel", [found])

    assert (asyncio.run(main()), task.status()) == (1, "cancelled")


def test_an_argument_is_found_by_its_parameters_name_however_it_was_passed(app):
    @app.task(name="charge")
    def charge(order_id, cents=0):
        pass

    wanted = {charge.enqueue(4711), charge.enqueue(order_id=4711)}
    wanted.add(app.client().add_task("default", {"orderId": 4711}))
    charge.enqueue(1, 4711)
    assert set(app.client().search("order 4711")) == wanted
