"""One name stands for one function, and integers and UUIDs serve as ids and keys."""

import enum
import importlib
import sys
import textwrap
from types import SimpleNamespace
from uuid import uuid4

import pytest

from conqueue import ConfigError, Conqueue
from conqueue.testing import drain, in_memory


@pytest.fixture
def app():
    with in_memory(Conqueue()) as app:
        yield app


@pytest.fixture
def load(app, tmp_path, monkeypatch):
    """Imports, or reloads, source code that may use `app`."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setitem(sys.modules, "the_app", SimpleNamespace(app=app))
    loaded = {}

    def load(source, name="named_tasks"):
        head = "import functools\nfrom conqueue import Job\nfrom the_app import app\n"
        (tmp_path / f"{name}.py").write_text(head + textwrap.dedent(source))
        importlib.invalidate_caches()
        known = loaded.get(name)
        loaded[name] = importlib.reload(known) if known else importlib.import_module(name)
        return loaded[name]

    yield load
    for name in loaded:
        del sys.modules[name]


FACTORY = """
def make(n):
    @app.task
    def work(): return n
    return work
"""
CLASHES = {
    "no wraps": """
        def timed(function):
            def call(): return function()
            return call
        @app.task
        @timed
        def one(): ...
        @app.task
        @timed
        def two(): ...
    """,
    "a factory": FACTORY + "make(1), make(2)",
    "a loop": "for n in (1, 2):\n    @app.task\n    def work(n=n): return n",
    "two defs": "@app.task\ndef work(): return 1\n@app.task\ndef work(): return 2",
    "one name=": "@app.task(name='a')\ndef one(): ...\n@app.task(name='a')\ndef two(): ...",
    "lambdas": "app.task(name='a')(lambda: 1); app.task(name='a')(lambda: 2)",
    "partials": "for n in (1, 2): app.task(name='a')(functools.partial(pow, n))",
    "methods": "for text in 'ab': app.task(name='a')(text.upper)",
    "two wrappers": "def work(): ...\nfor n in (1, 2): app.task(functools.lru_cache(n)(work))",
}


@pytest.mark.parametrize("clash", CLASHES)
def test_a_second_function_of_one_name_is_refused(load, clash):
    with pytest.raises(ConfigError, match=r"Two functions are named .* name="):
        load(CLASHES[clash])


def test_two_modules_cannot_share_a_name_or_a_factory(load):
    load(source := "@app.task(name='a')\ndef work(): ...")
    with pytest.raises(ConfigError, match=r"named_tasks\.py:4.*other_tasks\.py:4"):
        load(source, "other_tasks")
    load(FACTORY + "make(1)")
    with pytest.raises(ConfigError, match="name="):
        load("from named_tasks import make\nmake(2)", "other_tasks")


def test_a_refusal_leaves_the_first_function_and_its_schedule(app):
    first = app.task(name="a", every=60)(lambda: 1)
    app.task(name="b")(lambda: 1)
    schedules = dict(app.registry.schedules)
    for name in "ab":
        with pytest.raises(ConfigError, match="name="):
            app.task(name=name, every=5)(lambda: 2)
    assert app.registry.schedules == schedules
    assert app.registry.functions["a"] is first.definition


def test_one_function_cannot_have_two_policies_or_schedules_under_one_name(app):
    def work(): ...

    app.task(retries=1, every=60)(work)
    app.task(retries=1, queue="other")(work)
    for options in ({"retries": 2}, {"retries": 1, "every": 5}):
        with pytest.raises(ConfigError, match="name="):
            app.task(**options)(work)


def test_a_reload_replaces_functions_and_their_schedules(app, load):
    load("@app.task(every=60)\ndef edited(): return 1" + FACTORY + "made = make(1)")
    module = load("\n@app.task\ndef edited(): return 2" + FACTORY + "made = make(3)")
    tasks = [module.edited.enqueue(), module.made.enqueue()]
    drain(app)
    assert ([task.result() for task in tasks], app.registry.schedules) == ([2, 3], {})
    with pytest.raises(ConfigError, match="name="):
        load(FACTORY + "make(1), make(2)")


def test_a_notebook_may_redefine_a_function_but_not_call_a_factory_twice(app):
    scope = {"__name__": "notebook", "app": app}
    for cell in ("@app.task\ndef f(): return 1", "@app.task\ndef f(): return 2", FACTORY):
        exec(cell, scope)
    assert app.registry.functions["notebook.f"].function() == 2
    exec("one = make(1)", scope)
    exec("one = make(1)", scope)
    with pytest.raises(ConfigError, match="name="):
        exec("two = make(2)", scope)


def test_a_script_may_also_be_imported_by_name(project):
    project.write_module("base", "app = Conqueue(TASK_MODULES=['shop'])")
    source = """
        from base import app
        def plain(): ...
        decorated = app.task(plain)
        @app.task(name="fixed", every=60)
        def fixed(): ...
        if __name__ == "__main__":
            import shop
            app.worker()._workload()
    """
    assert project.start_python(project.write_module("shop", source)).wait() == 0


@pytest.mark.parametrize(
    "source",
    [
        "def ship(): ...\n@app.task(name='named_tasks.ship')\ndef other(): ...",
        "@app.task\ndef ship(): return 1\ndef ship(): return 2",
        "class Ship(Job): type = 'ship'\n@app.task(name='ship')\ndef other(): ...",
        "class Ship(Job): type = 'named_tasks.ship'\ndef ship(): ...",
    ],
)
def test_a_name_in_task_modules_cannot_be_taken(app, load, source):
    load(source)
    app.reconfigure(TASK_MODULES=["named_tasks"])
    with pytest.raises(ConfigError, match=r"name=|give each its own"):
        app.worker()._workload()


def test_an_undecorated_function_is_not_added_under_anothers_name(app, load):
    module = load("def ship(): ...\n@app.task(name='named_tasks.ship')\ndef other(): ...")
    with pytest.raises(ConfigError, match="name="):
        app.client().enqueue(module.ship)


def test_a_function_in_task_modules_may_be_decorated_too(app, load):
    module = load("def ship(): ...\ndef later(): ...\ntask = app.task(functools.cache(ship))")
    app.reconfigure(TASK_MODULES=["named_tasks"])
    app.worker()._workload()
    with pytest.raises(ConfigError, match="name="):
        app.task(name="named_tasks.later")(lambda: 1)
    app.task(module.later)
    app.task(module.later)


class Shelf(enum.IntEnum):
    TOP = 3


class Aisle(str, enum.Enum):  # noqa: UP042  # its str() is not its value
    FRUIT = "fruit"


@pytest.mark.parametrize(
    ("label", "text"),
    [(0, "0"), (-7, "-7"), (Shelf.TOP, "3"), (Aisle.FRUIT, "fruit"), (one := uuid4(), str(one))],
    ids=["zero", "negative", "IntEnum", "str enum", "UUID"],
)
def test_integers_and_uuids_serve_as_ids_and_keys(app, label, text):
    client, work = app.client(), app.task(name="work", key=label)(lambda: 1)
    task = work.options(task_id=label).enqueue()
    assert (task.id, task.info().key) == (text, text)
    assert client.get_task(label) == client.handle(label) == task
    for parents in (label, [label]):
        assert work.options(depends_on=parents).enqueue().dependencies() == [task]
    assert work.options(unique=label).enqueue() == work.options(unique=text).enqueue()
    client.add_schedule("tick", every=60, queue="other", key=label)
    assert client.run_schedule("tick").info().key == text
    app.reconfigure(HTTP_ALLOWED_HOSTS=["app.example"])
    assert client.add_http_task("https://app.example", key=label).info().key == text


@pytest.mark.parametrize("option", ["key", "unique", "task_id", "depends_on"])
@pytest.mark.parametrize(
    "value",
    [True, False, 1.0, b"ab", SimpleNamespace(id=7), 10**5000],
    ids=lambda value: type(value).__name__,
)
def test_other_values_do_not(app, option, value):
    with pytest.raises(ConfigError, match=option):
        app.client().add_task("jobs", **{option: value})
    with pytest.raises(ConfigError, match=option):
        app.task(name="work")(lambda: 1).options(**{option: value})


def test_two_modules_cannot_give_one_function_different_options(load):
    load("def send(): ...\napp.task(retries=0)(send)", "mail")
    with pytest.raises(ConfigError, match="other options"):
        load("import mail\napp.task(retries=5)(mail.send)", "billing")
