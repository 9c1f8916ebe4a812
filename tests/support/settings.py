"""Carries a test's settings into the processes that it starts."""

import ast
import os

from conqueue.lib.config import BaseConfig

SETTINGS_VARIABLE = "TEST_SETTINGS"


def configuration(**settings):
    return type("Configuration", (BaseConfig,), settings)


def given_configuration():
    """In a process started by a `Project`, the configuration class that the test asked for."""
    return configuration(**ast.literal_eval(os.environ[SETTINGS_VARIABLE]))
