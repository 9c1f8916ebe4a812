"""tools/conqueue-admin.py, run from a folder outside the checkout."""

from tests.acceptance.actions import fail, hold
from tests.support.project import ROOT
from tests.support.steps import fast, step


def test_it_lists_ready_and_failed_tasks_and_nothing_else(project, client, ledger, store_url):
    client.add_task("feeds", step(fail, "doomed"))
    client.add_task("emptied", "done")
    project.drain(["feeds", "emptied"], RETRY_BEHAVIOUR=(False, 0))
    client.add_tasks("messages", [step(hold, "running"), *fast(5)])
    client.add_tasks("feeds", fast(15))
    project.start_worker(["messages"], POOLSIZE_PER_WORKER=1)
    ledger.wait_for("holding")
    listing = "conqueue:feeds 15\nconqueue:feeds:failed 1\nconqueue:messages 5\n"
    assert admin(project, "--url", store_url) == (0, listing)


def test_it_lists_a_queue_that_only_raw_pushes_made(project, redis_connection):
    redis_connection.rpush("conqueue:raw", '{"data": 1}', '{"data": 2}')
    redis_connection.set("conqueue:not-a-list", "x")
    redis_connection.rpush("unrelated", "x")
    assert admin(project) == (0, "conqueue:raw 2\n")


def test_it_keeps_to_its_prefix(project):
    for prefix in ("shop", "shop2", "sho*"):
        project.client(PREFIX=prefix).add_task("jobs", None)
    assert admin(project, "--prefix", "shop") == (0, "shop:jobs 1\n")
    assert admin(project, "--prefix", "sho*") == (0, "sho*:jobs 1\n")
    assert admin(project) == (0, "")


def test_it_names_an_unreachable_redis_without_the_password(project, redis_server):
    redis_server.stop()
    status, output = admin(project, "--url", f"redis://:secret@{redis_server.address}")
    assert status != 0
    assert redis_server.address in output
    assert "secret" not in output
    assert "Traceback" not in output


def admin(project, *arguments):
    process = project.start_python(ROOT / "tools" / "conqueue-admin.py", *arguments)
    return process.wait(), process.output
