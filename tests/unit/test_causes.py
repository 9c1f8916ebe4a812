"""Which errors count as the same one."""

import itertools
import textwrap

import pytest

from conqueue.lib import causes

_releases = itertools.count()


@pytest.fixture
def deploy(tmp_path):
    """Writes a module into a new folder, and gives its names."""

    def deploy(source, module="shop.tasks", folder="", has_source=True, **names):
        path = tmp_path / str(next(_releases)) / folder / f"{module.replace('.', '/')}.py"
        path.parent.mkdir(parents=True)
        source = textwrap.dedent(source)
        path.write_text(source if has_source else "")
        names["__name__"] = module
        exec(compile(source, str(path), "exec"), names)
        return names

    return deploy


def cause(handler, *arguments, function=None):
    with pytest.raises(BaseException) as raised:
        handler(*arguments)
    return causes.of_exception(raised.value, str(raised.value), function, handler)


def groups(handler, *values):
    """For each value, the number of its group."""
    found = [cause(handler, value).fingerprint for value in values]
    return [[*dict.fromkeys(found)].index(one) for one in found]


def test_one_raise_is_one_group_whatever_it_says(deploy):
    run = deploy("def run(to): raise OSError(f'mailbox full for {to}')")["run"]
    assert groups(run, "ann", "Bob Smith", "'x'") == [0, 0, 0]
    assert cause(run, "ann").place == "shop/tasks.py:1 in run"


@pytest.mark.parametrize("has_source", [True, False])
def test_raises_stay_apart_and_outlast_a_deploy(deploy, has_source):
    source = """
        def run(number):
            if number == 0:
                raise ValueError(
                    "no card"
                )
            if number == 1:
                raise ValueError(
                    "no address"
                )
            if number == 2:
                raise ValueError(number)
            raise ValueError(number)
    """
    moved = "\n\n" + source
    if has_source:
        moved = moved.replace("(number):", "(number):\n            number += 0")
    old, new = (deploy(one, has_source=has_source)["run"] for one in (source, moved))
    assert groups(old, 0, 1, 2, 3) == [0, 1, 2, 3]
    for number in range(4):
        assert cause(old, number).fingerprint == cause(new, number).fingerprint
        assert cause(old, number).place != cause(new, number).place


def test_one_line_is_split_by_type_and_by_the_name_that_is_missing(deploy):
    load = deploy("from importlib import import_module\ndef run(name): import_module(name)")["run"]
    assert groups(load, "no_stripe", "no_boto3", "no_stripe", "") == [0, 1, 0, 2]
    read = deploy("def run(name): getattr(None, name)")["run"]
    assert groups(read, "a", "b", "c", "a") == [0, 1, 2, 0]
    look_up = deploy("def run(user): {}[user]")["run"]
    assert groups(look_up, "ann", "bob") == [0, 0]


@pytest.mark.parametrize("folder", ["", "lib/site-packages"])
def test_the_place_is_the_applications_even_if_that_is_installed(deploy, folder):
    library = deploy(
        """
        import functools, json
        def call(text): json.loads(text)
        def decorate(function):
            return functools.wraps(function)(lambda *arguments: function(*arguments))
        """,
        "vendor.api",
        "lib/site-packages",
    )
    helper = deploy("def charge(): call('')", "shop.cards", folder, call=library["call"])["charge"]
    run = deploy("def run(): charge()", "shop.tasks", folder, charge=helper)["run"]
    assert cause(library["decorate"](run)).place == "shop/cards.py:1 in charge"

    adapter = deploy("def adapt(): run()", "conqueue.contrib.x", run=run)["adapt"]
    assert cause(adapter, function="shop.tasks.run").place == "shop/cards.py:1 in charge"


def test_a_wrapped_error_goes_by_what_it_wraps_too(deploy):
    names = deploy(
        """\
        def work(number):
            if number < 2:
                raise KeyError(number)
            raise KeyError("other")
        def wrap(number):
            try:
                work(number)
            except KeyError as error:
                raise RuntimeError(number) from error
        def gather(number):
            try:
                work(number)
            except KeyError as error:
                errors = [error] * (number + 1)
            raise ExceptionGroup("some failed", errors)
        def circle(_):
            error = KeyError()
            raise error from error
        """
    )
    assert groups(names["wrap"], 0, 1, 2) == groups(names["gather"], 0, 1, 2) == [0, 0, 1]
    assert cause(names["wrap"], 0).place == "shop/tasks.py:9 in wrap"
    assert cause(names["gather"], 0).place == "shop/tasks.py:3 in work"
    assert groups(names["circle"], 0, 1) == [0, 0]


def test_a_timeout_goes_by_its_function_wherever_it_strikes(deploy):
    source = """
        from conqueue import TaskTimeout
        def run(early):
            if early:
                raise TaskTimeout("over 1 s")
            raise TaskTimeout("over 2 s")
    """
    run = deploy(source)["run"]
    assert (groups(run, True, False), cause(run, True).place) == ([0, 0], "shop.tasks.run")
    assert cause(run, True, function="a").fingerprint != cause(run, True, function="b").fingerprint


def test_a_hook_that_an_error_passes_through_is_not_its_place(deploy):
    error = ConnectionError("refused")
    next(hook := deploy("def hook():\n    value = yield")["hook"]())
    with pytest.raises(ConnectionError):
        hook.throw(error)
    error.__traceback__ = error.__traceback__.tb_next  # less this test's frame
    assert causes.of_exception(error, "refused", "f") == causes.of_message(
        "ConnectionError", "refused", "f"
    )


@pytest.mark.parametrize(
    ("one", "other", "are_same"),
    [
        ("user 7 is gone", "user 4821 is gone", True),
        ("can't read 'a b'", "can't read 'c'", True),
        ("https://a.example/x timed out", "http://b timed out\nmore", True),
        ("mailbox full for ann@a.example", "mailbox full for b.o+b@c", True),
        ("a.example: the connection was reset", "10.0.0.1: the connection was reset", True),
        ("a.example: the connection was reset", "a.example: the connection was refused", False),
        ("The answer's status is 404.", "The answer's status is 503.", False),
        ("Its process was killed by SIGSEGV.", "Its process was killed by SIGKILL.", False),
        ("'id'", "'name'", False),
        ("\udc80", "\udc81", False),
    ],
)
def test_an_error_with_no_place_goes_by_the_pattern_of_its_message(one, other, are_same):
    assert (causes.of_message("E", one) == causes.of_message("E", other)) == are_same
