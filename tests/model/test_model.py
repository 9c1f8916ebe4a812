"""The store against its model. MODEL_EXAMPLES=5000 makes a longer run."""

import os

import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis.stateful import run_state_machine_as_test

from conqueue.store.redis import access, scripts
from tests.model.machine import Store
from tests.model.mishaps import Mishaps, commands_of, set_aside_publish

EXAMPLES = int(os.environ.get("MODEL_EXAMPLES", 80))
pytestmark = pytest.mark.timeout(400 + EXAMPLES)


def run(server, *phases):
    seeded = settings(
        max_examples=EXAMPLES,
        stateful_step_count=25,
        derandomize=True,
        deadline=None,
        phases=phases,
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
    )
    mishaps = Mishaps(server)
    run_state_machine_as_test(lambda: Store(server, mishaps), settings=seeded)
    return mishaps.tried


def test_the_store_does_what_the_model_does(redis_server):
    tried = run(redis_server, Phase.generate, *[Phase.shrink] * ("MODEL_EXAMPLES" in os.environ))
    for script in ("add_plain", "add", "exchange", "settle", "upkeep", "cancel", "retry", "sweep"):
        assert tried[script] == set(set_aside_publish(commands_of(script, redis_server))), script


def test_scripts_that_do_not_check_their_commands_are_caught(redis_server, monkeypatch, request):
    monkeypatch.setattr(access, "check_for", lambda source: "")
    scripts.script.cache_clear()
    request.addfinalizer(scripts.script.cache_clear)
    with pytest.raises(AssertionError):
        run(redis_server, Phase.generate)


@pytest.mark.parametrize(
    ("piece", "right", "wrong"),
    [
        ("settling", "if held[entry] then use(", "if true then use("),
        ("take_keyed", "running >= running_cap(rules)", "running > running_cap(rules)"),
        ("suspects", "(serial and 4 or 2)", "1"),
        ("once", "tonumber(call) >= args.call", "tonumber(call) > args.call"),
        ("finish", "  finish.free_unique(task)\n  finish.tell", "  finish.tell"),
    ],
    ids=[
        "a stale owner settles",
        "a limit is off by one",
        "suspects are not narrowed",
        "a repeat runs",
        "a unique string leaks",
    ],
)
def test_a_broken_script_is_caught(redis_server, monkeypatch, request, piece, right, wrong):
    file = scripts.files()[piece]
    assert right in file.text
    monkeypatch.setitem(scripts.files(), piece, file._replace(text=file.text.replace(right, wrong)))
    scripts.script.cache_clear()
    request.addfinalizer(scripts.script.cache_clear)
    with pytest.raises(AssertionError):
        run(redis_server, Phase.generate)
