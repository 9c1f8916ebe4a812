"""Settings as keywords of Conqueue()."""

import pickle
import threading
from typing import get_type_hints

import pytest

from conqueue import BaseConfig, ConfigError, Conqueue
from conqueue.lib.config import SettingKeywords
from conqueue.store import Store
from conqueue.testing import drain, in_memory

NOWHERE = "unix:///nowhere"


class WithUrl(BaseConfig):
    REDIS_URL = "redis://class-url:1"
    CONCURRENCY = 3
    PREFIX = "shop"
    MY_OWN = threading.Lock()


class WithInfo(BaseConfig):
    REDIS_SERVER_INFO = {"host": "class-info", "port": 1}  # noqa: RUF012


class Provider:
    def get_credentials(self):
        return "user", "password"


def address(app):
    return app._backend.store.topology.address


def test_the_keywords_are_the_settings_with_their_types():
    names = {"Store": Store}
    assert get_type_hints(SettingKeywords, None, names) == get_type_hints(BaseConfig, None, names)


def test_keywords_override_the_class_and_leave_it_as_it_is():
    app = Conqueue(WithUrl, CONCURRENCY=20)
    assert (app.settings.concurrency, app.settings.prefix) == (20, "shop")
    assert app.config.MY_OWN is WithUrl.MY_OWN
    assert Conqueue(WithUrl).settings.concurrency == 3
    assert Conqueue(WithUrl(), PREFIX="other").settings.concurrency == 3


@pytest.mark.parametrize(
    ("config", "keywords", "expected"),
    [
        (BaseConfig, {"CONCURRENCY": 2}, "environment:1"),
        (BaseConfig, {"REDIS_URL": None}, "environment:1"),
        (BaseConfig, {"REDIS_URL": "redis://keyword:1"}, "keyword:1"),
        (WithInfo, {"REDIS_URL": "redis://keyword:1"}, "keyword:1"),
        (WithInfo, {"CONCURRENCY": 2}, "class-info:1"),
        (WithUrl, {"REDIS_SERVER_INFO": {"host": "keyword", "port": 1}}, "keyword:1"),
        (WithUrl, {"REDIS_SERVER_INFO": {"credential_provider": Provider()}}, "class-url:1"),
    ],
)
def test_the_nearest_place_names_the_server(monkeypatch, config, keywords, expected):
    monkeypatch.setenv("CONQUEUE_REDIS_URL", "redis://environment:1")
    app = Conqueue(config, **keywords)
    assert address(app) == address(pickle.loads(pickle.dumps(app))) == expected


@pytest.mark.parametrize(
    "keywords",
    [
        {"REDIS_URI": "redis://:hunter2@host"},
        {"BROKER_URL": "redis://:hunter2@host"},
        {"REDIS_URL": b"redis://:hunter2@host"},
        {"WEB_TOKEN": b"hunter2"},
        {"HTTP_SIGNING_SECRET": b"hunter2"},
        {"config": "redis://:hunter2@host", "CONCURRENCY": 2},
    ],
)
def test_an_error_never_shows_a_secret(keywords):
    with pytest.raises(ConfigError) as raised:
        Conqueue(**keywords)
    assert "hunter2" not in str(raised.value)


def test_keywords_do_not_hide_a_misspelling_in_the_class():
    class Misspelt(BaseConfig):
        result_ttl = 1

    with pytest.raises(ConfigError, match="did you mean RESULT_TTL"):
        Conqueue(Misspelt, CONCURRENCY=2)


def test_keywords_hold_in_the_test_mode_and_after_it():
    app = Conqueue(REDIS_SERVER_INFO={"host": "keyword", "port": 1}, MAX_PAYLOAD_BYTES=999)
    with in_memory(app):
        task = app.task(name="one")(lambda: 1).enqueue()
        drain(app)
        assert (task.result(), app.settings.max_payload_bytes) == (1, 999)
    assert address(app) == "keyword:1"


SHOP = """
    import threading

    app = Conqueue(START_METHOD="fresh", POOLSIZE_PER_WORKER=1, CRASH_RETRIES=7, {})

    @app.task(name="settings")
    def settings():
        return [app.settings.crash_retries, app.settings.prefix]
"""


def test_flags_reach_a_fresh_child_over_the_keywords(project, store_url):
    project.write_module("shop", SHOP.format(f"REDIS_URL={NOWHERE!r}"))
    task = project.client(PREFIX="flag").enqueue("settings")
    flags = ["--app", "shop", "--url", store_url, "--prefix", "flag", "--burst"]
    assert project.start_python("-m", "conqueue", "worker", *flags).wait() == 0
    assert task.result(timeout=5) == [7, "flag"]


@pytest.mark.parametrize(
    "keyword",
    [
        "",
        "QUEUES={'q': {'retry_on': type('Unpicklable', (Exception,), {})}}",
        "SCHEDULES={'large': {'every': 3600, 'queue': 'q', 'data': 'x' * 200_000}}",
    ],
)
def test_a_fresh_child_skips_the_guard_of_a_script_with_keywords(project, keyword):
    guarded = """
    if __name__ == "__main__":
        task = settings.enqueue()
        app.worker().listen_tasks(burst=True)
        assert task.result(timeout=5) == [7, "conqueue"]
    """
    assert project.start_script(SHOP.format(keyword) + guarded).wait() == 0
