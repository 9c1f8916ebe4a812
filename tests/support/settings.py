"""Carries a test's settings into the processes that it starts."""

import ast
import os

from conqueue.lib.config import BaseConfig

SETTINGS_VARIABLE = "TEST_SETTINGS"


def inherited_environment():
    """A developer's own variables must neither pick the store nor hide buffering."""
    unwanted = ("CONQUEUE_", "PYTHONUNBUFFERED")
    return {name: value for name, value in os.environ.items() if not name.startswith(unwanted)}


def url_variable(url):
    return "CONQUEUE_STORE" if url.startswith("sqlite:") else "CONQUEUE_REDIS_URL"


def configuration(**settings):
    if str(settings.get("REDIS_URL")).startswith("sqlite:"):
        settings.setdefault("STORE", settings.pop("REDIS_URL"))
    return type("Configuration", (BaseConfig,), settings)


def given_configuration():
    """In a process started by a `Project`, the configuration class that the test asked for."""
    return configuration(**ast.literal_eval(os.environ[SETTINGS_VARIABLE]))
