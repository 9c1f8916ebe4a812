"""Finds out what the app says about its store, in a process of its own.

An import in `conqueue dev` itself could not be repeated after an edit, and might never return.
"""

import os
import sys
import threading
from collections.abc import Mapping

import msgspec

from conqueue import BaseConfig, Conqueue
from conqueue.cli.apps import load_app
from conqueue.cli.development.folder import FOLDER
from conqueue.cli.development.private_redis import find_redis
from conqueue.cli.development.program import Program
from conqueue.cli.development.stores import AppFacts, file_of, misfits
from conqueue.lib.config import is_only_a_login

_ANSWER = FOLDER / "app.json"


def probe(environment: Mapping[str, str], stop: threading.Event) -> AppFacts | None:
    """None if there is no app, or it cannot be imported. The worker then says why."""
    if not environment["CONQUEUE_APP"]:
        return None
    _ANSWER.unlink(missing_ok=True)
    program = Program(["-m", __name__], environment)
    program.restart()
    try:
        while not program.has_just_ended():
            if stop.wait(0.02):
                return None
        return msgspec.json.decode(_ANSWER.read_bytes(), type=AppFacts)
    except (OSError, msgspec.DecodeError):
        return None
    finally:
        program.stop()


def _answer() -> None:
    answer, nowhere = _ANSWER.resolve(), os.open(os.devnull, os.O_WRONLY)
    for stream in (sys.stdout, sys.stderr):
        os.dup2(nowhere, stream.fileno())
    app = load_app(os.environ["CONQUEUE_APP"])
    settings, in_code = app.settings, _setting_in_code(app)
    facts = AppFacts(
        prefix=settings.prefix,
        setting=in_code,
        file=file_of(settings.store) if in_code else None,
        misfits=misfits(settings, on_file=not find_redis()),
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
