"""Chooses the store of `conqueue dev`, and moves the app to it.

An app whose code names a SQLite file keeps it. Any other store may be the one in production, so a
private one replaces it: a Redis if one is on PATH, or else a file.
"""

import os
import shlex
import subprocess
from contextlib import ExitStack
from typing import IO, Any

from msgspec import Struct

from conqueue import BaseConfig, ConfigError, Conqueue
from conqueue.cli.development.folder import FOLDER
from conqueue.cli.development.private_redis import find_redis, private_redis, stopped
from conqueue.cli.development.watchdog import Watchdog
from conqueue.lib.settings import Settings

URL_VARIABLE = "CONQUEUE_DEV_URL"  # tells the worker and the dashboard what was chosen
PRIVATE_FILE = FOLDER / "tasks.db"
SQLITE = "sqlite:///"


class AppFacts(Struct, frozen=True):
    reference: str  # as --app gives it
    prefix: str = BaseConfig.PREFIX
    shards: int | None = None  # if a private store can honour it
    setting: str | None = None  # with which its code names a store
    file: str | None = None  # that store's absolute path, if it is SQLite
    misfits: dict[str, Any] = {}  # see `misfits`


class Choice(Struct, frozen=True):
    url: str
    variables: dict[str, str]
    description: str


class PrivateStore:
    """Its Redis starts when it is first needed."""

    def __init__(self, redis_port: int | None, lock: IO[str], watchdog: Watchdog) -> None:
        self._port, self._lock, self._watchdog = redis_port, lock, watchdog
        self._stack = ExitStack()
        self._redis: tuple[str, subprocess.Popen[bytes]] | None = None

    def open(self) -> tuple[str, str]:
        """Returns its URL, and a line that says what it is."""
        if not self._redis and (program := find_redis()):
            server = private_redis(program, self._port, self._lock, self._watchdog)
            self._redis = self._stack.enter_context(server)
        if self._redis:
            return self._redis[0], f"Redis      {self._redis[0]}, with its data in {FOLDER}/"
        reason = "neither redis-server nor valkey-server is on PATH"
        if self._port:
            raise ConfigError(
                f"--redis-port needs a Redis, and {reason}. Leave it out to use a SQLite file, or "
                "install one, for example with `apt install redis-server` or `brew install redis`."
            )
        return f"{SQLITE}{PRIVATE_FILE.resolve()}", f"SQLite     {PRIVATE_FILE}, since {reason}"

    def check_running(self) -> None:
        if self._redis and self._redis[1].poll() is not None:
            raise stopped()

    def close(self) -> None:
        self._stack.close()
        self._redis = None


def choose(app: AppFacts, private: PrivateStore) -> Choice:
    if app.file:
        private.close()
        url, store = f"{SQLITE}{app.file}", f"SQLite     {app.file}, which the app names"
    else:
        url, store = private.open()
    variables = {URL_VARIABLE: url}
    # With misfits, an app that followed these could not even be imported.
    if app.setting or not app.misfits:
        variables["CONQUEUE_STORE"] = url
        variables |= {} if file_of(url) else {"CONQUEUE_REDIS_URL": url}
    return Choice(url, variables, f"{store}\nProducers  {_for_producers(app, url)}")


def _for_producers(app: AppFacts, url: str) -> str:
    if app.file:
        return "need no change"
    if not (names := [*filter(None, [app.setting]), *app.misfits]):
        return f"export CONQUEUE_STORE={shlex.quote(url)}"
    keywords = ", ".join(f"{k}={v!r}" for k, v in {"STORE": url, **app.misfits}.items())
    return (
        f"app.reconfigure({keywords})\n"
        f"           The app sets {' and '.join(dict.fromkeys(names))}, so no variable can send "
        "its producers here."
    )


def move(app: Conqueue, url: str) -> None:
    app.reconfigure(STORE=url, **misfits(app.settings, on_file=bool(file_of(url))))


def misfits(settings: Settings, *, on_file: bool) -> dict[str, Any]:
    """The app's settings that a private store cannot honour, each with a value that undoes it."""
    if on_file:
        found = {
            "SHARDS": settings.shards is not None,
            "WAIT_FOR_REPLICAS": settings.wait_for_replicas is not None,
            "ALLOW_EVICTION": settings.allow_eviction,
        }
    else:
        found = {
            "SHARDS": settings.shards not in (None, 1),
            "WAIT_FOR_REPLICAS": bool(settings.wait_for_replicas),
            "REDIS_SERVER_INFO": "credential_provider" in settings.redis_server_info,
        }
    undone = {"ALLOW_EVICTION": False, "REDIS_SERVER_INFO": {}}
    return {name: undone.get(name) for name, is_set in found.items() if is_set}


def file_of(store: object) -> str | None:
    """The absolute path, if it is a SQLite URL."""
    if isinstance(store, str) and store.lower().startswith(SQLITE):
        return os.path.realpath(os.path.expanduser(store[len(SQLITE) :]))
    return None
