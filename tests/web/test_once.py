"""An action happens once, however often its form is sent."""

import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from conqueue import ConfigError, StoreError
from conqueue.web import once
from tests.store.narrow import PATH_VARIABLE, NarrowStore
from tests.support.waiting import wait_until
from tests.web.conftest import TOKEN
from tests.web.visiting import (
    BEARER,
    PAGE,
    be_impatient,
    dashboard,
    log_in,
    notice_of,
    text_of,
    visitor,
)

FORM = {"once": "a1", "back": "/schedules"}


class Counter(list):
    def __call__(self, fields):
        self.append(fields)
        return f"Time {len(self)}."


def send(app, act, path="/do/test", **sent):
    """To a dashboard that has only just started."""
    return visitor(dashboard(app, act), **BEARER).post(path, **sent or {"data": FORM})


def is_in_doubt(answer):
    problem = text_of("problem", answer)
    return problem.startswith("This may have been done") and "unavailable" not in answer.text


def test_a_repeat_to_any_dashboard_gets_the_first_answer(app):
    web, acts = app.web(), Counter()
    multipart = {name: (None, value) for name, value in FORM.items()}
    answers = [
        send(app, acts),
        send(app, acts, data=FORM | {"back": "/workers"}),
        send(app, acts, files=multipart),
    ]
    assert acts == [{"back": "/schedules"}]
    for answer in answers:
        notice = notice_of(web, answer)
        assert (answer.status_code, answer.headers["location"]) == (303, "/schedules")
        assert (str(notice), notice.link_path) == ("Time 1.", "/task?id=a%2Fb")


@pytest.mark.not_on_sqlite
def test_another_form_or_one_with_no_such_field_acts(app):
    browser = visitor(dashboard(app, acts := Counter()), **BEARER)
    for form in [FORM, FORM | {"once": "b2"}, FORM | {"id": "x"}, *[{}, {"once": ""}] * 2]:
        assert browser.post("/do/test", data=form).status_code == 303
    assert len(acts) == 7


def test_repeats_at_the_same_moment_wait_for_the_first(app, monkeypatch):
    acts, waiting, real = Counter(), set(), once._Action._try_to_claim

    def try_to_claim(action):
        found = real(action)
        waiting.add(action)
        return found

    def act(fields):
        wait_until(lambda: len(waiting) == 4)
        return acts(fields)

    monkeypatch.setattr(once._Action, "_try_to_claim", try_to_claim)
    webs = [dashboard(app, act) for _ in range(2)] * 2
    with ThreadPoolExecutor(4) as pool:
        answers = [*pool.map(lambda web: visitor(web, **BEARER).post("/do/test", data=FORM), webs)]
    assert [str(notice_of(webs[0], answer)) for answer in answers] == ["Time 1."] * 4


@pytest.mark.not_on_sqlite
def test_a_repeat_of_one_that_does_not_finish_says_so(app, monkeypatch):
    monkeypatch.setattr(once, "_WAIT_SECONDS", 0.2)
    begun, may_end = threading.Event(), threading.Event()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(send, app, lambda _: begun.set() or str(may_end.wait(20)))
        assert begun.wait(20)
        answer = send(app, acts := Counter())
        may_end.set()
    assert (is_in_doubt(answer), acts) == (True, [])


@pytest.mark.not_on_sqlite
@pytest.mark.parametrize(
    ("path", "error", "status", "acts_again"),
    [
        ("/do/test", ConfigError("Bad input."), 400, True),
        ("/do/test", StoreError("It is full."), once.IN_DOUBT, False),
        ("/do/test-one-step", StoreError("It is full."), 503, True),
        ("/do/test-one-step", StoreError("No reply.", unsure=["a"]), once.IN_DOUBT, False),
    ],
)
def test_a_repeat_acts_only_if_the_first_surely_did_nothing(app, path, error, status, acts_again):
    def fail(fields):
        raise error

    first, second = send(app, fail, path), send(app, acts := Counter(), path)
    assert (first.status_code, str(error) in text_of("problem", first)) == (status, True)
    assert (second.status_code, len(acts)) == ((303, 1) if acts_again else (status, 0))


@pytest.mark.not_on_sqlite
def test_a_crash_leaves_doubt(app):
    with pytest.raises(ZeroDivisionError):
        send(app, lambda _: 1 / 0)
    assert is_in_doubt(send(app, Counter()))


@pytest.mark.parametrize("moment", ["before", "before, with a token", "claim", "middle", "after"])
def test_running_a_schedule_as_redis_freezes_adds_one_task(
    app, project, redis_server, monkeypatch, moment
):
    def run(fields):
        if moment == "middle":
            redis_server.freeze()
        client.run_schedule("nightly")
        if moment == "after":
            redis_server.freeze()
        return "Added."

    def freeze_and_swap(*arguments):
        del web.state.memos.swap
        redis_server.freeze()
        return web.state.memos.swap(*arguments)

    be_impatient(monkeypatch, timeout=1.0)
    client = project.client(WAIT_FOR_REPLICAS=0)
    for name in ("nightly", "other"):
        client.add_schedule(name, cron="0 0 1 1 *", queue=name)
    client.run_schedule("other")  # so that Redis has the script
    web = dashboard(app, run)
    browser = visitor(web, **BEARER) if "token" in moment else log_in(visitor(web))
    if moment == "claim":
        web.state.memos.swap = freeze_and_swap
    elif moment.startswith("before"):
        redis_server.freeze()

    answers = [browser.post("/do/test", data=FORM)]
    if moment in ("middle", "after"):
        answers.append(browser.post("/do/test", data=FORM))
    redis_server.thaw()
    wait_until(lambda: not web.state.memos._owed)
    answers += [send(app, run), browser.post("/do/test", data=FORM)]

    assert client.queue("nightly").stats().queued == 1
    if moment == "middle":
        assert all(map(is_in_doubt, answers))
    else:
        if moment != "after":
            assert "This try did nothing" in text_of("problem", answers.pop(0))
        assert {str(notice_of(web, answer)) for answer in answers} == {"Added."}


def test_logging_in_and_acting_work_in_a_full_redis(app, redis_server):
    app.client().stats()
    redis_server.call("CONFIG", "SET", "maxmemory", 1)
    browser = log_in(visitor(dashboard(app, acts := Counter())))
    assert [browser.post("/do/test", data=FORM).status_code for _ in range(2)] == [303, 303]
    assert (len(acts), browser.post("/logout").headers["location"]) == (1, "/login")


@pytest.mark.parametrize("store_url", ["cluster"], indirect=True)
def test_it_works_on_a_cluster(app):
    browser = log_in(visitor(dashboard(app, acts := Counter())))
    for number in [*range(8)] * 2:
        assert browser.post("/do/test", data={"once": number}).status_code == 303
    assert len(acts) == 8


@pytest.mark.parametrize("store_url", ["sqlite_file"], indirect=True)
def test_with_a_store_that_lacks_memos_the_process_keeps_them(app, sqlite_file, monkeypatch):
    monkeypatch.setenv(PATH_VARIABLE, str(sqlite_file.path))
    app.reconfigure(STORE=NarrowStore)
    web = dashboard(app, acts := Counter())
    browser = log_in(visitor(web))
    assert [browser.post("/do/test", data=FORM).status_code for _ in range(2)] == [303, 303]
    assert len(acts) == 1
    after_a_restart = visitor(app.web(), cookies=dict(browser.cookies))
    assert after_a_restart.get("/workers").status_code == 303


def test_run_is_pressed_in_a_freeze_and_again_after_a_restart(project, client, redis_server):
    def start():
        arguments = ("-m", "conqueue", "web", "--port", "0")
        server = project.start_python(*arguments, environment={"CONQUEUE_WEB_TOKEN": TOKEN})
        return server, server.wait_for_output(r"Serving at (\S+)")[1]

    client.add_schedule("nightly", cron="0 0 1 1 *", queue="jobs")
    (server, address), form = start(), FORM | {"name": "nightly"}
    with httpx.Client(headers=PAGE, timeout=30, trust_env=False) as browser:
        browser.post(f"{address}/login", data={"token": TOKEN})
        redis_server.freeze()
        assert "did nothing" in text_of("problem", browser.post(f"{address}/do/run", data=form))
        redis_server.thaw()
        first = browser.post(f"{address}/do/run", data=form)
        server.kill_all()
        repeat = browser.post(f"{start()[1]}/do/run", data=form)
    assert (first.status_code, repeat.headers["location"]) == (303, first.headers["location"])
    assert client.queue("jobs").stats().queued == 1
