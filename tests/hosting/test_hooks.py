"""Async hooks, and what hooks see of an attempt."""

import pytest

from tests.hosting.conftest import MODES

ASYNC_HOOKS = """
    import functools
    request = contextvars.ContextVar("request")

    async def ping(name):
        async with turn:
            writer.write(b"PING\\r\\n")
            assert await reader.readline() == b"+PONG\\r\\n"
        note("ping", name)

    @app.on("child_start")
    async def connect():
        global reader, writer, turn
        reader, writer = await asyncio.open_connection("127.0.0.1", {port})
        turn = asyncio.Lock()

    @app.around_task
    async def around(task):
        token = request.set(task.id)
        try:
            await ping(f"{{task.type}} gave {{(yield)}}")
        finally:
            request.reset(token)

    @app.around_add
    async def adding(addition):
        yield
        await ping("add")

    @app.on("task_failed")
    async def failed(task, error): await ping(f"failed: {{error}}")

    @app.on("child_stop")
    async def stop(): await ping("stop")

    @app.task(name="plain")
    def plain():
        broken.enqueue()
        return request.get() == current_task().id

    @app.task(name="awaited")
    async def awaited():
        await ping("handler")
        await wrapped.aenqueue()
        return request.get() == current_task().id

    @app.task(name="wrapped")
    def wrapped(): return ping("wrapped")

    @app.task
    def broken(): raise ValueError("declined")
"""


@pytest.mark.parametrize("mode", MODES)
def test_async_hooks_and_handlers_share_a_connection(shop, client, ledger, redis_server, mode):
    client.enqueue("plain"), client.enqueue("awaited")
    shop.run(ASYNC_HOOKS.format(port=redis_server.port), mode=mode)
    assert sorted(ledger.names("ping")) == [
        "add",
        "add",
        "awaited gave True",
        "failed: declined",
        "handler",
        "plain gave True",
        "stop",
        "wrapped",
        "wrapped gave None",
    ]


@pytest.mark.parametrize("mode", ["pool", "concurrent"])
def test_an_async_hook_runs_in_its_async_handlers_own_task(shop, mode):
    source = """
        @app.around_task
        async def limit():
            async with asyncio.timeout(0.1):
                yield

        @app.task
        async def slow(): await asyncio.sleep(60)
    """
    task = shop.add("slow")
    shop.run(source, mode=mode)
    assert [error.type for error in task.info().errors] == ["TimeoutError"]


@pytest.mark.parametrize("mode", ["pool", "concurrent"])
def test_a_timeout_is_retried_only_if_retry_on_lists_it(shop, mode):
    source = """
        async def slow(): await asyncio.sleep(60)

        for name, kind in [("listed", TaskTimeout), ("unlisted", OSError)]:
            app.task(name=f"shop.{name}", timeout=0.1, retries=1, retry_on=kind)(slow)
    """
    worker, tasks = shop.start(source, mode=mode), [shop.add("listed"), shop.add("unlisted")]
    worker.wait_for_output("(?s)it has failed.*it has failed")
    assert worker.stop() == 0
    assert [len(task.info().errors) for task in tasks] == [2, 1]


@pytest.mark.parametrize("mode", ["pool", "concurrent"])
def test_a_last_timeout_is_logged_once_and_hooks_get_its_own_class(shop, ledger, mode):
    source = """
        @app.task(timeout=0.1)
        def slow(): time.sleep(60)

        app.on("task_failed")(lambda task, error: note("failed", type(error).__name__))
    """
    worker, _ = shop.start(source, mode=mode), shop.add("slow")
    assert ledger.wait_for("failed").name == "TaskTimeout"
    assert (worker.stop(), worker.output.count("ERROR")) == (0, 1)


def test_a_handlers_fork_can_add_a_task_through_an_async_hook(shop, ledger):
    source = """
        @app.around_add
        async def adding():
            yield

        @app.task
        async def added(): note("ran", "added")

        @app.task
        def forks():
            if pid := os.fork():
                return os.waitpid(pid, 0)[1]
            added.enqueue()
    """
    shop.start(source, mode="concurrent")
    assert shop.add("forks").result(timeout=20) == 0
    ledger.wait_for("ran")
