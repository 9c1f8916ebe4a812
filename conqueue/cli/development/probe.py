"""Finds out what the app says about its store, in a process of its own.

An import in `conqueue dev` itself could not be repeated after an edit, and might never return.
"""

import os
import sys
import threading
from collections.abc import Mapping
from contextlib import suppress

import msgspec

from conqueue import BaseConfig, Conqueue
from conqueue.cli.apps import load_app
from conqueue.cli.development.folder import FOLDER
from conqueue.cli.development.private_redis import find_redis
from conqueue.cli.development.program import Program
from conqueue.cli.development.stores import AppFacts, file_of, misfits
from conqueue.cli.development.watchdog import Watchdog
from conqueue.lib.config import is_only_a_login

_ANSWER, _LAST_ANSWER = FOLDER / "app.new.json", FOLDER / "app.json"


def probe(
    environment: Mapping[str, str], stop: threading.Event, watchdog: Watchdog
) -> AppFacts | None:
    """None if the app cannot be imported. The worker then says why."""
    if not environment["CONQUEUE_APP"]:
        return AppFacts("")
    _ANSWER.unlink(missing_ok=True)
    program = Program(["-m", __name__], environment)
    program.restart(watchdog)
    try:
        while not program.has_just_ended():
            if stop.wait(0.02):
                return None
        facts = msgspec.json.decode(_ANSWER.read_bytes(), type=AppFacts)
        _ANSWER.replace(_LAST_ANSWER)
        return facts
    except (OSError, msgspec.DecodeError):
        return None
    finally:
        program.stop()


def last_known(reference: str) -> AppFacts:
    """What the app said when it could last be imported, in this run or an earlier one."""
    with suppress(OSError, msgspec.DecodeError):
        facts = msgspec.json.decode(_LAST_ANSWER.read_bytes(), type=AppFacts)
        if facts.reference == reference:
            return facts
    return AppFacts(reference)


def _answer() -> None:
    answer, nowhere = _ANSWER.resolve(), os.open(os.devnull, os.O_WRONLY)
    for stream in (sys.stdout, sys.stderr):
        os.dup2(nowhere, stream.fileno())
    app = load_app(reference := os.environ["CONQUEUE_APP"])
    settings, in_code = app.settings, _setting_in_code(app)
    dropped = misfits(settings, on_file=not find_redis())
    facts = AppFacts(
        reference=reference,
        prefix=settings.prefix,
        shards=None if "SHARDS" in dropped else settings.shards,
        setting=in_code,
        file=file_of(settings.store) if in_code else None,
        misfits=dropped,
    )
    answer.write_bytes(msgspec.json.encode(facts))
    os._exit(0)  # without waiting for threads that the app has started


def _setting_in_code(app: Conqueue) -> str | None:
    name, info = app.settings.store_setting, app.config.REDIS_SERVER_INFO
    is_default = info is BaseConfig.REDIS_SERVER_INFO or is_only_a_login(info)
    if name.startswith("CONQUEUE_") or (name == "REDIS_SERVER_INFO" and is_default):
        return None
    return name


if __name__ == "__main__":
    _answer()
