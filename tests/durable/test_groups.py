"""Groups that grow."""

import pytest

from conqueue import ConfigError, GroupEnded, TaskNotFound, current_task
from conqueue.testing import drain

SITE = {"/": ["/a", "/b", "/"], "/a": ["/b", "/c"], "/b": ["/a", "/"], "/c": []}


@pytest.fixture
def client(app):
    return app.client()


@pytest.fixture
def member(app, calls):
    return app.task(name="member", retries=0)(lambda name, times=0: calls.fail(name, times))


def counts(group):
    stats = group.stats()
    names = ("added", "unfinished", "succeeded", "failed", "cancelled", "expired")
    return {name: count for name in names if (count := getattr(stats, name))}


def test_each_page_is_fetched_once_and_the_report_comes_last(app, client, calls):
    @app.task
    def fetch(url):
        calls.append(url)
        for link in SITE[url]:
            fetch.options(group=current_task().group, unique=link).enqueue(link)

    @app.task
    def report():
        calls.append(client.get_group(current_task().dependencies()[0]).stats().succeeded)

    for _ in range(2):  # a unique string belongs to its group alone
        calls.clear()
        with client.group() as crawl:
            first = fetch.options(group=crawl, unique="/").enqueue("/")
            assert fetch.options(group=crawl, unique="/").enqueue("/").is_new is False
        report.options(depends_on=[crawl]).enqueue()
        drain(app)
        assert calls == ["/", "/a", "/b", "/c", 4]
        assert (crawl.wait().status, first.info().group_id) == ("succeeded", crawl.id)


def test_a_group_ends_only_once_it_is_closed(app, client, member):
    with client.group() as group:
        member.options(group=group).enqueue_many([("a",), ("b",)])
        drain(app)
        with pytest.raises(TimeoutError, match="its producer to close it, and 0 of 2"):
            group.wait(timeout=0)
    assert group.stats().status == "succeeded"
    with pytest.raises(GroupEnded, match="has ended"):
        member.options(group=group).enqueue("late")
    with client.group() as empty:
        pass
    assert (empty.wait().status, empty.cancel()) == ("succeeded", False)


def test_it_ends_however_its_members_do_and_then_counts_as_failed(app, client, member, calls):
    with client.group() as group:
        add = member.options(group=group)
        add.enqueue("good")
        add.enqueue("bad", 1)
        add.options(delay=9, expires=1).enqueue("expired")
        add.enqueue("cancelled").cancel()
        add.options(queue="other").enqueue("purged")
    client.queue("other").purge()
    strict = member.options(depends_on=group).enqueue("strict")
    member.options(depends_on=group, allow_failure=True).enqueue("report")
    drain(app, allow_failure=True)
    assert counts(group) == {"added": 5, "succeeded": 1, "failed": 1, "cancelled": 2, "expired": 1}
    assert (group.stats().status, calls[-1]) == ("failed", "report")
    assert "4 of its 5 members did not succeed" in strict.info().errors[-1].message
    assert not client.handle(group.id).retry()


def test_a_member_that_is_retried_in_time_counts_by_its_last_end(app, client, member):
    with client.group() as group:
        task = member.options(group=group).enqueue("flaky", 1)
        drain(app, allow_failure=True)
        task.retry()
    assert counts(group) == {"added": 1, "unfinished": 1}
    drain(app)
    assert (group.stats().status, counts(group)) == ("succeeded", {"added": 1, "succeeded": 1})


def test_a_member_that_adds_to_its_ended_group_fails_at_once(app, client, member, calls):
    @app.task(retries=5, retry_on=GroupEnded)
    def fetch():
        calls.fail("fetch", times=1)
        member.options(group=current_task().group).enqueue("link")

    with client.group() as group:
        task = fetch.options(group=group).enqueue()
    drain(app, allow_failure=True)
    task.retry()
    drain(app, allow_failure=True)
    assert (task.info().errors[-1].type, len(calls)) == ("GroupEnded", 2)


def test_a_block_that_raises_cancels_the_group_and_no_member_starts(app, client, member, calls):
    with pytest.raises(KeyError), client.group() as group:
        task = member.options(group=group, delay=86400).enqueue("a")
        member.options(group=group, key="k").enqueue("b")
        raise KeyError
    assert (task.status(), group.stats().status) == ("cancelled", "cancelled")
    with pytest.raises(GroupEnded, match="was cancelled"):
        member.options(group=group).enqueue("late")
    assert (drain(app), calls) == (0, [])


def test_a_group_that_is_left_open_fails(app, client, member):
    group = client.group(open_for=60)
    member.options(group=group).enqueue("a")
    dependent = member.options(depends_on=group).enqueue("report")
    drain(app)
    assert group.stats().status == "waiting"
    drain(app, timeouts=True, allow_failure=True)
    assert "producer may have died" in dependent.info().errors[-1].message
    with pytest.raises(GroupEnded, match="open_for"):
        group.close()


def test_an_own_id_that_is_taken_adds_no_member(app, client, member):
    member.options(task_id="taken", queue="other", delay=5).enqueue("outside")
    with client.group() as group:
        assert not member.options(group=group, task_id="taken").enqueue("a").is_new
    assert (group.stats().status, counts(group)) == ("succeeded", {})


def test_what_is_no_group_is_refused(client, member):
    task = member.enqueue("a")
    for wrong in ("nobody", task):
        with pytest.raises(TaskNotFound, match="There is no group"):
            member.options(group=wrong).enqueue("b")
        with pytest.raises(TaskNotFound, match="There is no group"):
            client.get_group(wrong)
    with pytest.raises(ConfigError, match=r"a group from client.group\(\)"):
        member.options(group=7)
    with pytest.raises(ConfigError, match="is a group"):
        client.handle(client.group().id).send("hello")
    assert client.queue("default").stats().queued == 1
