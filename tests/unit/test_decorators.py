"""`enqueue` takes what a direct call takes, whatever wraps the function."""

import asyncio
import enum
import functools
import logging
from datetime import date
from typing import TYPE_CHECKING
from unittest import mock
from uuid import UUID, uuid4

import pytest

from conqueue import ConfigError, Conqueue, PayloadError
from conqueue.testing import drain, in_memory

if TYPE_CHECKING:
    from decimal import Decimal

USER, DAY = uuid4(), date(2030, 1, 1)


@pytest.fixture
def app():
    with in_memory(Conqueue(RETRY_BEHAVIOUR=(False, 0))) as app:
        yield app


def session_first(session: date, user: UUID, day: date = DAY):
    return repr((session, user, day))


def session_last(user: UUID, day: date, session: date):
    return repr((session, user, day))


def logged(function):
    @functools.wraps(function)
    def call(*args, **kwargs):
        print(f"{args} {kwargs}", kwargs.get("user"))
        return function(*args, **kwargs)

    return call


def in_front(function):
    @functools.wraps(function)
    def call(*args, **kwargs):
        return function("session", *args, **kwargs)

    return call


def behind(function):
    return functools.wraps(function)(lambda *args: function(*args, "session"))


def by_keyword(function):
    @functools.wraps(function)
    async def call(*args, **kwargs):
        return function(*args, session="session", **kwargs)

    return call


def by_default(function):
    @functools.wraps(function)
    def call(*args, **kwargs):
        kwargs.setdefault("session", "session")
        return function(*args, **kwargs)

    return call


def renaming(function):
    @functools.wraps(function)
    def call(who, *args, **kwargs):
        return function("session", who, *args, **kwargs)

    return call


class AsObject:
    def __init__(self, function):
        functools.update_wrapper(self, function)
        self.function = function

    def __call__(self, *args, **kwargs):
        return self.function("session", *args, **kwargs)


def obscurely(function):
    @functools.wraps(function)
    def call(*args, **kwargs):
        args = ("session", *args)
        return function(*args, **kwargs)

    return call


SUPPLIED = {
    "in front": in_front(session_first),
    "behind": behind(session_last),
    "by keyword": by_keyword(session_last),
    "by default": by_default(session_last),
    "renaming": renaming(session_first),
    "an object": AsObject(session_first),
    "stacked": logged(functools.lru_cache(in_front(logged(session_first)))),
    "a partial": functools.partial(session_first, "session"),
    "a wrapping partial": functools.wraps(session_first)(
        functools.partial(session_first, "session")
    ),
}


@pytest.mark.parametrize("how", SUPPLIED)
def test_a_decorator_may_supply_an_argument(app, how):
    task = app.task(name="work")(SUPPLIED[how]).enqueue(USER, DAY)
    drain(app)
    assert task.result() == repr(("session", USER, DAY))


@pytest.mark.parametrize("how", sorted(SUPPLIED.keys() - {"by default"}))
def test_a_wrong_call_is_still_refused(app, how):
    work = app.task(name="work")(SUPPLIED[how])
    for args, kwargs in [((), {}), ((USER, DAY, DAY), {}), ((USER, DAY), {"nope": 1})]:
        with pytest.raises(TypeError):
            work.enqueue(*args, **kwargs)


def test_a_decorator_that_hides_the_positions_needs_keywords(app):
    work = app.task(obscurely(session_first))
    for wrong_place in (USER, "2030-01-01"):
        with pytest.raises(PayloadError, match=r"decorator of session_first.* by keyword"):
            work.enqueue(wrong_place)
    task = work.enqueue(user=USER)
    drain(app)
    assert task.result() == repr(("session", USER, DAY))


def test_a_decorator_from_a_library_may_supply_an_argument(app):
    @app.task
    @mock.patch("os.getcwd", return_value="patched")
    def work(day: date, getcwd):
        return [day.year, getcwd()]

    task = work.enqueue(DAY)
    drain(app)
    assert task.result() == [2030, "patched"]


def test_a_schedule_may_call_a_function_whose_argument_is_supplied(app):
    app.task(name="tick", every=60)(in_front(lambda session: session))
    with pytest.raises(ConfigError, match="no arguments"):
        app.task(name="tock", every=60)(logged(lambda session: session))


def test_an_async_function_runs_under_a_plain_wrapper(app):
    @app.task
    @in_front
    async def work(session, day: date) -> date:
        return await asyncio.sleep(0, day)

    task = work.enqueue(DAY)
    drain(app)
    assert task.result() == DAY


def test_an_option_among_the_arguments_is_pointed_out(app):
    with pytest.raises(TypeError, match=r"\.options\(\); for countdown, use delay="):
        app.task(session_first).enqueue(DAY, USER, countdown=3)


@pytest.mark.parametrize(
    "decorators",
    [
        "@app.task",
        "@app.task(name='send')",
        "@app.task\n @logged",
        "@app.task\n @classmethod",
        "@classmethod\n @app.task",
    ],
)
def test_a_method_is_refused(app, decorators):
    first = "cls" if "classmethod" in decorators else "self"
    with pytest.raises(ConfigError, match=r"Mailer\.send is a method"):
        exec(
            f"class Mailer:\n {decorators}\n def send({first}, to): ...", {**globals(), "app": app}
        )


def test_static_and_bound_methods_work(app):
    class Mailer:
        @app.task
        @staticmethod
        def above(day: date):
            return day.year

        @staticmethod
        @app.task
        def below(day: date):
            return day.year

        @in_front
        def bound(session, self, day: date):
            return day.year

    works = [Mailer.above, Mailer().above, Mailer().below, app.task(name="b")(Mailer().bound)]
    tasks = [work.enqueue(DAY) for work in works]
    drain(app)
    assert [task.result() for task in tasks] == [work(DAY) for work in works] == [2030] * 4


class Colour(enum.StrEnum):
    RED = "red"


def test_an_annotation_for_type_checkers_only_is_named_as_the_cause(app):
    @app.task
    def work(price: "list[Decimal]") -> "Decimal":
        return USER

    cause = r"annotation .*Decimal.* 'Decimal' is not defined.* TYPE_CHECKING"
    for value in ([USER], [Colour.RED]):
        with pytest.raises(PayloadError, match=rf"argument price .*{cause}.* price\[0\]"):
            work.enqueue(value)
    task = work.enqueue([1])
    drain(app)
    with pytest.raises(PayloadError, match=cause):
        task.result()


def test_a_wrapper_that_logs_its_keywords_keeps_the_check(app):
    def noisy(function):
        @functools.wraps(function)
        def call(*args, **kwargs):
            logging.getLogger("calls").debug("%s %s", args, kwargs, extra={"given": kwargs})
            return function(*args, **kwargs)

        return call

    with pytest.raises(TypeError, match="missing"):
        app.task(noisy(session_last)).enqueue(USER)


def test_a_wrapper_that_converts_its_argument_has_its_own_annotation(app):
    def by_text(function):
        @functools.wraps(function)
        def call(user: str, day: date):
            return function(UUID(user), day.replace(day=2), None)

        return call

    function = app.task(by_text(session_last))
    task = function.enqueue(str(USER), DAY)
    drain(app)
    assert task.result() == function(str(USER), DAY)
