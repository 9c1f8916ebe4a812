"""Django's task API: adding, results, signals and failures."""

import pytest

pytestmark = [pytest.mark.timeout(300), pytest.mark.xdist_group("django")]


@pytest.mark.parametrize("options", [{}, {"START_METHOD": "fresh"}, {"CONCURRENCY": 5}], ids=str)
def test_plain_async_and_deferred_tasks_have_results(site, options):
    site.set(f"OPTIONS.update({options})")
    source = """
        from django.tasks import task_backends
        app = task_backends["default"].app  # a fresh child must not import this before Django

        @task(queue_name="mail", takes_context=True)
        async def thank(context, name):
            await sync_to_async(lambda: connection.ensure_connection())()
            return f"Thanks, {name} (attempt {context.attempt})"
    """
    site.add("shop/tasks.py", source)
    found = site.shell("""
        tomorrow = timezone.now() + timedelta(days=1)
        now, later = echo.enqueue((1, 2)), echo.using(run_after=tomorrow).enqueue(value="b")
        thanked = thank.enqueue("reader")
        work()
        thanked.refresh()
        now, later = fresh(now), fresh(later)
        assert now.enqueued_at <= now.started_at <= now.finished_at
        assert later.task.run_after == tomorrow and now.worker_ids[0]
        [now.return_value, now.args, thanked.return_value, later.status, later.kwargs]
    """)
    assert found == [[1, 2], [[1, 2]], "Thanks, reader (attempt 1)", "READY", {"value": "b"}]


@pytest.mark.parametrize("use_tz", [True, False])
def test_a_result_is_the_same_when_it_is_read_again(site, use_tz):
    site.set(f"USE_TZ = {use_tz}; TIME_ZONE = 'Asia/Tokyo'")
    source = """
        @task(takes_context=True)
        def times(context):
            own = context.task_result
            return [str(own.enqueued_at), str(own.started_at), str(own.last_attempted_at)]
    """
    site.add("shop/tasks.py", source)
    inside, outside = site.shell("""
        import asyncio, pickle
        soon = echo.using(queue_name="mail", run_after=timezone.now() + timedelta(hours=1))
        added = [times.enqueue(), soon.enqueue({1: (2,)}), asyncio.run(echo.aenqueue())]
        assert abs(added[0].enqueued_at - timezone.now()) < timedelta(minutes=10)
        timezone.activate("America/Lima")
        assert added == list(map(fresh, added)) == pickle.loads(pickle.dumps(added))
        work()
        done = fresh(added[0])
        assert done == fresh(done) and done.enqueued_at == added[0].enqueued_at
        moments = done.enqueued_at, done.started_at, done.last_attempted_at
        [done.return_value, list(map(str, moments))]
    """)
    assert inside == outside


def test_failures_have_their_errors_and_signals_and_no_retries_unless_asked(site):
    site.set("OPTIONS.update(CRASH_RETRIES=0)")
    source = """
        import sys

        class Outer:
            class Broken(Exception): ...

        @task
        def fail():
            raise Outer.Broken("no")

        @task
        def crash():
            os.abort()

        @task(timeout=0.5)
        async def hang():
            try:
                await asyncio.sleep(60)
            finally:
                print("stopped in place")

        @task
        def unstorable():
            return float("nan")

        @task(retries=5, backoff=(0, 0), retry_on=ConnectionError, takes_context=True)
        def picky(context):
            raise ConnectionError if context.attempt == 1 else KeyError

        @task(retries=2, backoff=(0, 0), takes_context=True)
        def flaky(context):
            assert context.attempt == 3

        @receiver([task_started, task_finished])
        def note(task_result, **_):
            assert task_result.enqueued_at
            words = task_result.task.name, task_result.status, len(task_result.errors)
            with open("signals.txt", "a") as file:
                print(*words, type(sys.exception()).__name__, file=file)
    """
    site.add("shop/tasks.py", source)
    found = site.shell("""
        results = [one.enqueue() for one in (fail, crash, hang, unstorable, picky, flaky)]
        work()
        [result.refresh() for result in results]
        assert results[-1].started_at < results[-1].last_attempted_at
        [[r.status, r.attempts, [e.exception_class_path for e in r.errors]] for r in results]
    """)
    assert found == [
        ["FAILED", 1, ["shop.tasks.Outer.Broken"]],
        ["FAILED", 1, ["conqueue.ProcessDied"]],
        ["FAILED", 1, ["conqueue.lib.exceptions.TaskTimeout"]],
        ["FAILED", 1, ["conqueue.lib.exceptions.PayloadError"]],
        ["FAILED", 2, ["builtins.ConnectionError", "builtins.KeyError"]],
        ["SUCCESSFUL", 3, ["builtins.AssertionError"] * 2],
    ]
    signals = (site.folder / "signals.txt").read_text().splitlines()
    assert signals[:4] == [
        "fail RUNNING 0 NoneType",
        "fail FAILED 1 Broken",
        "crash RUNNING 0 NoneType",
        "crash FAILED 1 ProcessDied",
    ]
    assert "flaky SUCCESSFUL 2 NoneType" in signals and "stopped in place" in site.output


def test_a_task_that_nobody_listens_to_reads_nothing_from_redis(site):
    source = """
        from conqueue import CurrentTask
        real_info = CurrentTask.info
        CurrentTask.info = lambda me: print("looked up", me.type) or real_info(me)

        @task(takes_context=True)
        def curious(context): ...
    """
    site.add("shop/tasks.py", source)
    site.set("DEBUG = True")
    task_id = site.shell("plain = echo.enqueue(); curious.enqueue(); work()\nplain.id")
    assert site.output.count("looked up") == site.output.count("looked up shop.tasks.curious") == 1
    assert f"id={task_id} path=shop.tasks.echo state=RUNNING" in site.output
    assert f"id={task_id} path=shop.tasks.echo state=SUCCESSFUL" in site.output


def test_values_arrive_as_json_leaves_them_or_are_refused(site):
    source = """
        @task
        def counts():
            return [{7: "a", 1.5: "b", None: "c", False: {2: b"d"}}]

        @task
        def huge(data=None):
            for _ in range(40):
                data = [data, data]
            return data
    """
    site.add("shop/tasks.py", source)
    sent, returned, status, *refusals = site.shell("""
        results = [echo.enqueue({1: {2: 3}}), counts.enqueue(), huge.enqueue()]
        work()
        sent, returned, large = map(fresh, results)
        wrong = [{1: "a", "1": "b"}, huge.call(), timezone.now(), float("inf")]
        refusals = [refusal(echo.enqueue, value) for value in wrong]
        [sent.return_value, returned.return_value, large.status, *refusals]
    """)
    assert (sent, status) == ({"1": {"2": 3}}, "FAILED")
    assert returned == [{"7": "a", "1.5": "b", "null": "c", "false": {"2": "d"}}]
    causes = ["two keys that are '1'", "over MAX_PAYLOAD_BYTES", "Unsupported type", "infinite"]
    for cause, refusal in zip(causes, refusals, strict=True):
        assert cause in refusal


def test_options_give_djangos_results(site):
    source = """
        @task
        def about():
            me = current_task()
            return [me.queue, me.key, me.meta.get("user"), [p.result() for p in me.dependencies()]]

        @task(retries=9, backoff=(0, 0))
        def fail():
            raise KeyError
    """
    site.add("shop/tasks.py", source)
    found = site.shell("""
        import asyncio, uuid
        from django.tasks import TaskResult
        announced = []
        task_enqueued.connect(lambda task_result, **_: announced.append(task_result.id), weak=False)
        first = options(echo, unique="u").enqueue("first")
        assert options(echo, unique="u").enqueue("second") == first and type(first) is TaskResult
        assert announced == [first.id]

        own = asyncio.run(options(echo, task_id=(name := uuid.uuid4())).aenqueue(value="own"))
        assert own.id == str(name)
        parents = (parent for parent in (first, own))
        child = options(about, queue="mail", key=7, meta={"user": 3}, depends_on=parents).enqueue()
        hurried = options(echo.using(run_after=timezone.now() + timedelta(1)), delay=0).enqueue()
        late = options(echo, delay=60).enqueue()
        secret = options(echo, keep_payload=False).enqueue(5)
        failed = options(fail, retries=1).enqueue()
        work()
        child, hurried, late, secret, failed = map(fresh, (child, hurried, late, secret, failed))
        assert (hurried.status, late.status, failed.attempts) == ("SUCCESSFUL", "READY", 2)
        [child.return_value, secret.args, secret.return_value]
    """)
    assert found == [["mail", "7", 3, ["first", "own"]], [], 5]


def test_a_task_that_no_worker_would_find_is_refused_at_enqueue(site):
    site.add("outside.py", "from django.tasks import task\n@task\ndef stray(): return 'found'")
    site.add("shop/tasks.py", "def send(): return 'sent'\nsend_later = task(send)\ndef bare(): ...")
    stray, bare, status = site.shell("""
        from outside import stray
        sent = send_later.enqueue()
        work()
        [refusal(stray.enqueue), refusal(task(bare).enqueue), fresh(sent).status]
    """)
    assert stray.startswith("InvalidTask") and "add 'outside' to TASKS['default']" in stray
    assert "with @task at the top level of shop.tasks" in bare and status == "SUCCESSFUL"

    site.set("OPTIONS['TASK_MODULES'] = ['outside']")
    source = "from outside import stray; r = stray.enqueue(); work()\nfresh(r).return_value"
    assert site.shell(source) == "found"


def test_mistakes_name_their_fix(site):
    site.set("TASKS['now'] = {'BACKEND': 'django.tasks.backends.immediate.ImmediateBackend'}")
    refusals = site.shell("""
        attempts = [
            lambda: echo.using(priority=500),
            lambda: task(retry_on="KeyError")(echo.func),
            lambda: options(echo, uniqe="a"),
            lambda: options(echo, queue="mial"),
            lambda: options(echo.func),
            lambda: options(echo.using(backend="now"), unique="a").enqueue(),
        ]
        list(map(refusal, attempts))
    """)
    causes = ["priority", "exception classes", "'unique'", "'mial'", "not one of", "would ignore"]
    for cause, refusal in zip(causes, refusals, strict=True):
        assert cause in refusal
    site.set("OPTIONS['REDIS_URI'] = 'x'")
    assert "did you mean 'REDIS_URL'?" in site.manage("check", status=1)
    site.set("import django.tasks; INSTALLED_APPS.remove('conqueue.contrib.django')")
    assert "conqueue.E001" in site.manage("check", status=1)


def test_options_take_a_sqlite_store(site):
    site.set("OPTIONS['STORE'] = 'sqlite:///tasks.db'")
    assert site.shell("result = echo.enqueue(7); work()\nfresh(result).return_value") == 7
    assert (site.folder / "tasks.db").exists()


def test_a_cancelled_task_reads_as_failed_and_says_why(site):
    found = site.shell("""
        from django.tasks import task_backends
        result = echo.enqueue()
        task_backends["default"].app.client().get_task(result.id).cancel()
        result.refresh()
        [result.status, [error.exception_class.__name__ for error in result.errors]]
    """)
    assert found == ["FAILED", ["TaskCancelled"]]
