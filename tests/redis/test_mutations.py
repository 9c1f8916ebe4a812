"""The model catches scripts that were broken on purpose."""

import pytest

from conqueue.store.redis import access, scripts
from tests.model import durable_machine
from tests.model.machine import EXAMPLES, run
from tests.redis.harness import RedisHarness

pytestmark = pytest.mark.timeout(400 + EXAMPLES)


@pytest.fixture
def mutate(monkeypatch, request):
    def mutate(piece, right, wrong):
        file = scripts.files()[piece]
        assert right in file.text
        broken = file._replace(text=file.text.replace(right, wrong))
        monkeypatch.setitem(scripts.files(), piece, broken)
        scripts.script.cache_clear()
        request.addfinalizer(scripts.script.cache_clear)

    return mutate


def test_scripts_that_do_not_check_their_commands_are_caught(redis_server, monkeypatch, request):
    monkeypatch.setattr(access, "check_for", lambda source, always=False: "")
    scripts.script.cache_clear()
    request.addfinalizer(scripts.script.cache_clear)
    with pytest.raises(AssertionError):
        run(RedisHarness(redis_server))


@pytest.mark.parametrize(
    ("piece", "right", "wrong"),
    [
        ("settling", "if held[entry] then use(", "if true then use("),
        ("take_keyed", "running >= running_cap(rules)", "running > running_cap(rules)"),
        ("suspects", "(serial and 4 or 2)", "1"),
        ("once", "tonumber(call) >= args.call", "tonumber(call) > args.call"),
        ("finish", "  finish.free_unique(task)\n  if task.debounced", "  if task.debounced"),
        ("sifting", "if own[1] then", "if false then"),
    ],
    ids=[
        "a stale owner settles",
        "a limit is off by one",
        "suspects are not narrowed",
        "a repeat runs",
        "a unique string leaks",
        "a record's unique string leaks",
    ],
)
def test_a_broken_script_is_caught(redis_server, mutate, piece, right, wrong):
    mutate(piece, right, wrong)
    with pytest.raises(AssertionError):
        run(RedisHarness(redis_server))


@pytest.mark.parametrize(
    ("piece", "right", "wrong"),
    [
        ("save_step", "if not is_new then", "if not (is_new or refusal and args.step) then"),
        ("emit", "if not is_new then", "if refusal then"),
        ("waits", "if has_lost_writes or is_over(task, wait) then", "if has_lost_writes then"),
        ("groups", "unpack(message.members)) or 0", "unpack(message.members)) and 1 or 0"),
    ],
    ids=[
        "a stale holder saves a step",
        "a repeated emit is stored again",
        "a message ahead of the wait is missed",
        "a member counts twice",
    ],
)
def test_a_broken_script_for_durable_tasks_is_caught(redis_server, mutate, piece, right, wrong):
    mutate(piece, right, wrong)
    with pytest.raises((AssertionError, pytest.fail.Exception)):  # the second: it did not raise
        durable_machine.run(RedisHarness(redis_server))
