"""What the model does not reach: large cancels, members that expire, and lifetimes."""

import pytest

from conqueue.testing.contract.driver import ids, large


@large
@pytest.mark.parametrize("key", [None, "a"])
def test_no_member_starts_while_its_group_is_being_cancelled(harness, client, child, key):
    group = client.group()
    client.add_tasks("jobs", range(3000), group=group, key=key)
    bystander = client.add_task("jobs", key=key)
    with harness.dying_after_a_call():
        group.cancel()
    assert group.stats().unfinished > 2000
    claimed = [task_id for _ in range(3) if (batch := child.ask(1000)) for task_id in ids(batch)]
    child.finish_chores()
    claimed += ids(batch) if (batch := child.claim(1000)) else []
    assert claimed == [bystander.id]
    assert (group.stats().status, group.stats().cancelled) == ("cancelled", 3000)


def test_members_count_however_they_end(client, child):
    with client.group() as group:
        client.add_task("jobs", group=group, expires=60)
        client.add_task("other", group=group)
    child.catch_up(skip_ms=120_000)
    client.queue("other").purge()
    stats = group.stats()
    assert (stats.status, stats.added, stats.expired, stats.cancelled) == ("failed", 2, 1, 1)


def test_an_ended_group_is_kept_like_a_result_and_nothing_else_stays(harness, client, child):
    with client.group() as group:
        client.add_task("jobs", group=group, unique="page")
    assert set(harness.lifetimes_ms(group.id)) == {None}
    child.succeed(child.claim())
    ttl_ms = child.store.settings.policy.result_ttl_ms
    assert harness.lifetimes_ms(group.id) == [pytest.approx(ttl_ms, abs=5000)]
    child.leave()
    assert harness.leftovers() == []
