"""What an operator is told of failures, of tasks that nobody can run, and of schedules."""

from tests.support.waiting import wait_until

SHOP = """
    import importlib, time
    from conqueue import current_task

    app = Conqueue(Configuration)

    @app.around_task
    def trace(task):
        yield

    @app.task(queue="jobs", retries=1, backoff=(0, 0))
    def mail(to):
        raise OSError(f"mailbox full for {to}")

    @app.task(queue="jobs", retries=0)
    def load(name):
        importlib.import_module(name)

    @app.task(queue="jobs", retries=0, timeout=0.05)
    def slow(early):
        if early:
            time.sleep(60)
        time.sleep(61)

    def reserve(): raise ValueError("no stock")
    def charge(): raise ValueError("no money")

    @app.task(queue="jobs", retries=0)
    def order(name):
        current_task().step("only", globals()[name])
"""


def test_failures_are_grouped_by_type_and_place(project, client):
    project.write_module("shop", SHOP)
    source = """
        import shop
        for function, values in [
            (shop.mail, ["ann", "bob", "eve"]),
            (shop.load, ["no_stripe", "no_boto3"]),
            (shop.slow, [True, False]),
            (shop.order, ["reserve", "charge"]),
        ]:
            for value in values:
                function.enqueue(value)
        shop.app.worker().listen_tasks(burst=True)
    """
    assert project.start_script(source, POOLSIZE_PER_WORKER=1).wait(timeout=60) == 0
    queue = client.queue("jobs")
    groups = queue.failures()
    assert sorted((group.place.split()[-1], group.count) for group in groups) == [
        ("charge", 1),
        ("load", 1),
        ("load", 1),
        ("mail", 3),
        ("reserve", 1),
        ("shop.slow", 2),
    ]
    for group in groups:
        assert group.error == str(client.get_task(group.last_task_id).info().errors[-1])
    [mail], [retried] = [one for one in groups if one.count == 3], queue.retried_errors()
    assert (retried.id, retried.place, retried.count) == (mail.id, "shop.py:18 in mail", 3)
    assert queue.delete_failed(group=mail.id) == 3


def test_a_schedules_last_run_and_a_task_that_nobody_can_run_are_reported(project, client):
    client.add_schedule("fine", every=0.2, queue="jobs", type="fine", result_ttl=0)
    client.add_schedule("broken", every=0.2, queue="jobs", type="broken", backoff=(60, 60))
    client.add_schedule("absent", every=3600, queue="jobs", type="absent")
    absent, queue = client.run_schedule("absent"), client.queue("jobs")
    source = """
        app = Conqueue(Configuration)
        app.task(name="fine", queue="jobs")(lambda: None)
        app.task(name="broken", queue="jobs")(lambda: 1 / 0)
        app.worker().listen_tasks()
    """
    project.start_script(source, POOLSIZE_PER_WORKER=1)
    wait_until(lambda: queue.stats().unhandled_id == absent.id)
    absent.cancel()
    wait_until(lambda: all(one.last_status for one in client.schedules()))
    assert [(one.last_status, one.last_error) for one in client.schedules()] == [
        ("cancelled", None),
        ("failed", "ZeroDivisionError: division by zero"),
        ("succeeded", None),
    ]
    assert queue.stats().unhandled_id is None
