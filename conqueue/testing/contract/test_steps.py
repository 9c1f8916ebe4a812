"""What the model does not reach: limits, lost writes and lifetimes."""

import pytest

from conqueue.lib.codec import dump
from conqueue.lib.steps import MAX_EVENTS, MAX_STEPS_BYTES, MAX_UNREAD, Step, Wait
from conqueue.store.contract import ClaimLost, TooLarge
from conqueue.testing.contract.driver import TTL_MS, ids, large, spawn


@pytest.fixture
@staticmethod
def task(client):
    return client.add_task("jobs")


@pytest.fixture
@staticmethod
def batch(task, child):
    return child.claim()


@pytest.fixture
@staticmethod
def steps(child, batch):
    (steps := child.steps(batch)).load()
    return steps


def save(steps, name, value=b"1"):
    steps.save(Step(f"ps0 {name}", "succeeded", value), 0)


def use_everything(task, steps):
    save(steps, "charge")
    steps.emit(b"1", 1, "p", 1)
    task.send("unread", 1)


@large
def test_a_message_beyond_the_most_unread_is_refused_until_one_is_read(task, child, steps):
    def send(number):
        return child.store.send(task.id, "news", dump(number), str(number))

    assert set(map(send, range(MAX_UNREAD))) == {"sent"}
    assert (send(MAX_UNREAD), send(0)) == ("too many", "repeated")
    assert steps.wait("pm0 news", None, None).value == b"0"
    assert (send(MAX_UNREAD), send(MAX_UNREAD + 1)) == ("sent", "too many")


@large
def test_a_stream_keeps_its_last_events_and_says_how_many_were_missed(task, child, batch, steps):
    for number in range(1, MAX_EVENTS + 4):
        steps.emit(dump(number), 1, None, 0)
    child.succeed(batch)
    events = list(task.stream(after=1))
    assert [(one.offset, one.data) for one in events] == [(n, n) for n in range(4, MAX_EVENTS + 4)]
    assert [(one.offset, one.missed) for one in events if one.missed] == [(4, 2)]
    assert next(iter(task.stream(after=3))).missed == 0


@large
@pytest.mark.parametrize("verb", ["succeed", "succeed_unstored"])
def test_a_task_whose_values_are_at_the_limit_loses_nothing_else(task, child, batch, steps, verb):
    step = spawn(steps, "pc0 ship", "seed")
    save(steps, "large", dump("x" * (MAX_STEPS_BYTES - 2)))
    task.send("news", 1)
    with pytest.raises(TooLarge):
        save(steps, "small")
    with pytest.raises(TooLarge):
        steps.wait("pm0 news", None, None)
    child.settle(child.claim(), verb, TTL_MS, b'"a result, or why there is none"')
    saved = steps.load().steps
    assert [*saved] == [step.id, "ps0 large"]
    assert saved[step.id].status == "succeeded"
    assert "over 32 MiB" in saved[step.id].result_error
    steps.save_cursor(b"1", ["ps0 large"])
    assert steps.wait("pm0 news", None, None).value == b"1"


@pytest.mark.parametrize("lost", [1, 2])
@pytest.mark.parametrize(
    "go_on",
    [
        lambda steps: steps.confirm(),
        lambda steps: save(steps, "next"),
        lambda steps: steps.wait("pz0 next", 1000, None),
        lambda steps: spawn(steps, "pc0 next", "seed"),
        lambda steps: steps.emit(b"1", 1, "p", 1),
        lambda steps: steps.save_cursor(b"1", []),
    ],
    ids=["confirm", "save", "wait", "spawn", "emit", "save_cursor"],
)
def test_no_step_rests_on_one_that_the_store_has_lost(harness, task, steps, go_on, lost):
    save(steps, "kept")
    with harness.losing_writes():
        for number in range(lost):
            save(steps, f"lost {number}")
    with pytest.raises(ClaimLost) as raised:
        go_on(steps)
    assert not raised.value.is_cancelled
    assert [step.name for step in task.info().steps] == ["kept"]


def test_a_task_does_not_wait_for_a_child_that_the_store_has_lost(harness, child, batch, steps):
    with harness.losing_writes():
        step = spawn(steps, "pc0 ship", "seed")
    child.settle(batch, "wait", body=steps.describe([Wait([step])]))
    assert ids(again := child.claim(9)) == ids(batch)
    assert child.steps(again).load().steps == {}


@pytest.mark.parametrize("ending", ["succeed", "cancel"])
def test_all_that_a_task_has_saved_lasts_as_its_result(harness, task, child, batch, steps, ending):
    use_everything(task, steps)
    spawn(steps, "pc0 ship", "seed")
    late = child.claim()
    assert set(harness.lifetimes_ms(task.id)) == {None}
    child.settle(batch, ending, TTL_MS, b"null")
    child.succeed(late)
    assert task.info().steps[1].status != "waiting"
    lifetimes_ms = harness.lifetimes_ms(task.id)
    assert None not in lifetimes_ms
    assert lifetimes_ms == pytest.approx([harness.kept_for_ms(task)] * len(lifetimes_ms), abs=5000)


def test_a_failed_task_keeps_all_until_it_is_deleted(harness, task, child, batch, steps):
    use_everything(task, steps)
    spawn(steps, "pc0 ship", "seed")
    child.settle(batch, "fail")
    assert set(harness.lifetimes_ms(task.id)) == {None}
    assert child.store.delete(task.id)
    child.succeed(child.claim())
    assert harness.lifetimes_ms(task.id) == []


def test_a_dependent_keeps_its_parents_steps_too(harness, client, task, child, batch, steps):
    use_everything(task, steps)
    client.add_task("jobs", depends_on=task)
    child.succeed(batch, ttl_ms=0)
    assert (len(task.info().steps), len(list(task.stream()))) == (1, 1)
    child.succeed(child.claim())
    assert harness.lifetimes_ms(task.id) == []
