"""Runs commands in this process, against the test's Redis."""

import json
import sys
from types import SimpleNamespace

import pytest
from click.testing import CliRunner

from conqueue import GiveUp
from conqueue.cli.main import main
from tests.support.settings import url_variable

# Before 8.2, click mixes stderr into stdout unless it is told not to.
APART = {"mix_stderr": False} if hasattr(CliRunner(), "mix_stderr") else {}


@pytest.fixture
def cli(store_url, monkeypatch):
    """Checks the exit status. With --json, `.json` is the parsed output."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    variables = {url_variable(store_url): store_url, "CONQUEUE_APP": None}

    def run(*arguments, status=0, input=None, columns=120):
        variables["COLUMNS"] = str(columns)
        ran = CliRunner(**APART).invoke(main, arguments, input, variables, catch_exceptions=False)
        done = SimpleNamespace(stdout=ran.stdout, stderr=ran.stderr, output=ran.stdout + ran.stderr)
        assert ran.exit_code == status, done.output
        if "--json" in arguments:
            done.json = json.loads(done.stdout)
        return done

    return run


@pytest.fixture
def fail(project, client):
    """Makes a failed task in "jobs" for each message."""

    def run(*messages, **options):
        tasks = client.add_tasks("jobs", messages, **options)
        project.drain({"jobs": give_up}, POOLSIZE_PER_WORKER=1)
        return tasks

    return run


def give_up(message):
    raise GiveUp(message)
