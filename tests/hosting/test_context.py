"""Nothing passes from task to task, or from parent to child."""

import pytest

from tests.hosting.conftest import MODES

TENANTS = """
    tenant = contextvars.ContextVar("tenant", default=None)

    @app.on("child_start")
    {hook} start():
        tenant.set("nobody")

    def swap(name):
        before = tenant.get()
        tenant.set(name)
        return before

    @app.task
    def plain(name): return swap(name)

    @app.task(timeout=60)
    def timed(name): return swap(name)

    @app.task
    async def awaited(name): return swap(name)

    @app.task
    def broken(name): raise ValueError(swap(name))
"""


@pytest.mark.parametrize(
    ("mode", "hook"),
    [*((mode, "def") for mode in MODES), ("pool", "async def"), ("concurrent", "async def")],
)
def test_each_attempt_starts_from_the_context_that_child_start_left(shop, mode, hook):
    functions = ["plain", "plain", "timed", "awaited", "broken", "awaited", "plain"] * 5
    tasks = [shop.add(function, f"tenant {n}") for n, function in enumerate(functions)]
    shop.run(TENANTS.format(hook=hook), mode=mode)
    infos = [task.info() for task in tasks]
    assert {info.result or info.errors[0].message for info in infos} == {"nobody"}


@pytest.mark.parametrize("mode", ["pool", "concurrent"])
def test_what_a_task_leaves_behind_still_sees_that_task(shop, ledger, mode):
    source = """
        async def linger():
            while not Ledger().gate_is_open("later"):
                await asyncio.sleep(0.01)
            note("seen", current_task().id)

        def linger_on_a_thread():
            Ledger().wait_at_gate("later")
            note("seen", current_task().id)

        @app.task
        async def leave_a_coroutine():
            app.extensions["left"] = asyncio.create_task(linger())

        @app.task
        def leave_a_thread():
            context = contextvars.copy_context()
            threading.Thread(target=context.run, args=[linger_on_a_thread]).start()

        @app.task
        async def later():
            Ledger().open_gate("later")
            await app.extensions["left"]
    """
    shop.start(source, mode=mode)
    leavers = [shop.add("leave_a_coroutine"), shop.add("leave_a_thread")]
    shop.add("later", depends_on=leavers)
    ledger.wait_for("seen", count=2)
    assert set(ledger.names("seen")) == {task.id for task in leavers}


def test_forked_children_draw_their_own_numbers_from_numpy(shop):
    tasks = [shop.add("draw") for _ in range(3)]
    source = """
        import numpy.random

        @app.task
        def draw(): return numpy.random.random()
    """
    shop.run(source, MAX_TASKS_PER_CHILD=1)
    assert len({task.result(timeout=0) for task in tasks}) == 3


@pytest.mark.parametrize(("mode", "warned"), [("pool", True), ("fresh", False), ("no pool", False)])
def test_threads_that_a_fork_would_lose_are_named(shop, mode, warned):
    source = """
        threading.Thread(target=time.sleep, args=[60], name="prefetcher", daemon=True).start()
        app.task(name="nothing")(print)
    """
    output = shop.run(source, mode=mode)
    assert ("prefetcher" in output and "START_METHOD" in output) == warned


def test_a_child_runs_its_own_exit_hooks_and_not_the_scripts(shop, ledger):
    source = """
        import atexit
        atexit.register(note, "exit", "script")

        @app.task
        def work(): atexit.register(note, "exit", "task")
    """
    shop.add("work")
    shop.run(source)
    assert ledger.names("exit") == ["task", "script"]


def test_tasks_that_wait_for_their_subtasks_get_a_warning(shop):
    source = """
        @app.task
        def part(): ...

        @app.task
        def whole(): return part.enqueue().result()
    """
    task = shop.add("whole")
    shop.start(source, mode="pool").wait_for_output(f"WARNING.*{task.id} waits.*depends_on")


def test_a_greenlet_does_not_see_the_event_loop_of_another(shop):
    source = """
        @app.task
        async def awaited(): await asyncio.sleep(0.2)

        @app.task
        def plain(): return asyncio.run(asyncio.sleep(0.2, "own loop"))
    """
    tasks = [shop.add(function) for function in ("awaited", "plain", "plain", "awaited")]
    shop.run(source, mode="gevent")
    assert [task.result(timeout=0) for task in tasks] == [None, "own loop", "own loop", None]
