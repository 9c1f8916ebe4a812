"""`send`, and the steps and groups in `show` and `retry`."""

import re

from conqueue import current_task


def approve(name):
    me = current_task()
    me.step(name, lambda: {"text": "x" * 100})
    if me.receive("approval", timeout=3600) == -1:
        raise ValueError


def test_show_lists_the_steps_and_send_wakes_the_task(project, client, cli):
    task = client.add_task("jobs", "charge\x1b[2J\ncard", task_id="order", retries=0)
    project.drain({"jobs": approve})
    shown = cli("show", "order").stdout
    assert "\x1b" not in shown
    assert re.search(r'Steps +charge\S+ card +step +succeeded +\{"text": "x+…\n', shown)
    assert re.search(r"\n +approval +receive +waiting +until .*\(in ", shown)
    assert cli("show", "order", "--json").json["steps"][0]["value"] == {"text": "x" * 100}

    assert "single quotes" in cli("send", "order", "approval", "yes", status=1).stderr
    assert (
        cli("send", "order", "approval", "-1", "--id", "7").stdout == "Sent 'approval' to order.\n"
    )
    assert cli("send", "order", "approval", "--id", "7", "--json").json["is_new"] is False
    project.drain({"jobs": approve})
    assert "has ended" in cli("send", "order", "approval", status=1).stderr
    cli("send", "nobody", "approval", status=4)

    assert "no step 'x'" in cli("retry", "--id", "order", "--from-step", "x", status=1).stderr
    cli("retry", "jobs", "--from-step", "approval", status=2)
    cli("retry", "--id", "order", "--from-step", "approval")
    assert (task.status(), len(task.info().steps)) == ("queued", 1)


def test_a_group_is_added_to_shown_and_cancelled_by_its_id(client, cli):
    group = client.group()
    member = cli("add", "jobs", "1", "--group", group.id).stdout.strip()
    assert f"Group       {group.id}" in cli("show", member).stdout
    assert "Unfinished  1" in cli("show", group.id).stdout
    cli("cancel", group.id)
    assert cli("show", group.id, "--json").json["cancelled"] == 1
