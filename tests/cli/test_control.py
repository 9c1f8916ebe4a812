"""retry, cancel, purge, pause and resume."""

import pytest


def test_retry_takes_an_error_an_id_or_all(cli, fail):
    tasks = fail("timeout", "gone", "other")

    assert "none has 'nothing'" in cli("retry", "jobs", "--error", "nothing").stdout
    cli("retry", "jobs", "--error", "", status=2)
    assert cli("retry", "jobs", "--error", "GiveUp: time", "--json").json["retried"] == 1
    cli("retry", "--id", tasks[1].id)
    assert [task.status() for task in tasks] == ["queued", "queued", "failed"]
    assert cli("retry", "jobs").stdout == "Retried 1 task in jobs.\n"


def test_cancel_goes_on_after_an_unknown_id(cli, client):
    task = client.add_task("jobs")

    done = cli("cancel", "nobody", task.id, "--json", status=4)

    assert done.json == {"cancelled": [task.id], "unchanged": [], "not_found": ["nobody"]}
    assert "its status is cancelled" in cli("cancel", task.id, status=1).stderr


def test_purge_asks_first(cli, client):
    client.add_tasks("jobs", range(3))
    client.add_task("jobs", delay=60)

    assert "3 queued, 1 scheduled" in cli("purge", "jobs", input="n\n", status=1).stderr
    assert "--yes" in cli("purge", "jobs", input="", status=1).stderr
    assert "Deleted 1 task " in cli("purge", "jobs", "--status", "scheduled", input="y\n").stdout
    assert cli("purge", "jobs", "--yes", "--json").json["deleted"] == 3


def test_a_queue_can_be_paused_before_its_first_task(cli, client):
    cli("pause", "jobs")
    assert client.queue("jobs").stats().paused
    cli("resume", "jobs")
    assert not client.queue("jobs").stats().paused


@pytest.mark.parametrize("command", ["list", "retry", "purge", "pause", "resume"])
def test_a_mistyped_queue_suggests_the_nearest(cli, redis_connection, command):
    redis_connection.rpush("conqueue:feeds", '{"data": 1}')

    assert "Did you mean 'feeds'?" in cli(command, "Fedes", status=4).stderr
