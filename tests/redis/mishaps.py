"""What can happen to a script on its way: it runs twice, or Redis refuses one of its commands."""

import re
from collections import Counter, defaultdict
from contextlib import contextmanager
from functools import partial
from itertools import cycle
from unittest import mock

import redis

from conqueue.store.redis import scripts
from conqueue.store.redis.connection import link
from conqueue.store.redis.connection.route import Route

USER = "worker"
MODELLED = (
    *("add_records", "add", "exchange", "settle", "upkeep"),
    *("cancel", "change_failed", "sweep", "clear_suspects"),
)
DURABLE = (
    *("load_steps", "save_step", "await_step", "save_cursor", "spawn", "emit", "send"),
    *("open_group", "close_group"),
)


@contextmanager
def intercepting(handle):
    """In the block, `handle(script, run)` stands between every connection and its scripts."""
    evaluate, together = Route.evaluate, link.evaluate_together

    def evaluate_one(route, script, arguments):
        return handle(script, partial(evaluate, route, script, arguments))

    def run_alone(request):
        if isinstance(reply := together([request])[0], redis.ResponseError):
            raise reply
        return reply

    def reply_to(request):
        try:
            return handle(request[1], partial(run_alone, request))
        except redis.ResponseError as error:
            return error

    with (
        mock.patch.object(Route, "evaluate", evaluate_one),
        mock.patch.object(link, "evaluate_together", lambda many: list(map(reply_to, many))),
    ):
        yield


@contextmanager
def noting_calls():
    """Gives a list of the scripts that run in the block."""
    called = []
    with intercepting(lambda script, run: called.append(script) or run()):
        yield called


def failing(error):
    """In the block, every script ends in that error of redis-py's, and does not run."""

    def fail(script, run):
        raise error

    return intercepting(fail)


def commands_of(script, server):
    """By the server's own list of commands, so that one which access.py lacks is tried too."""
    named = set(re.findall(r'"([A-Z]+)"', scripts.script(script).source.decode()))
    return sorted(named & {name.decode().upper() for name in server.call("COMMAND", "LIST")})


class Mishaps:
    def __init__(self, server):
        self.url = f"redis://{USER}:pw@{server.address}"
        self._tried = defaultdict(set)
        self._server = server
        self._turns = {}
        self.allow_channels(True)

    def allow_channels(self, allowed):
        channels = "&*" if allowed else "resetchannels"
        self._server.call("ACL", "SETUSER", USER, "on", ">pw", "~*", "+@all", channels)

    def around_scripts(self, twice, places):
        """Before each script, refuse the next few of its commands; with `twice`, also repeat it.

        `places` reads where every task is.
        """
        calls = Counter()

        def disturb(script, run):
            for _ in range(3):
                before = places()  # one that is not refused takes effect
                if command := self._refuse_next(script, run):
                    assert places() == before, f"{script} stopped half-way for want of {command}"
            calls[script] += 1
            # A session calls again until one of its calls is not repeated, so some must not be.
            if twice and (script != "exchange" or calls[script] in (1, 3)):
                run()
            return run()

        return intercepting(disturb)

    def untried(self, durable):
        """The scripts that the model should reach, each with a command that was never refused."""
        return [
            (script, command)
            for script in (DURABLE if durable else MODELLED)
            for command in set_aside_publish(commands_of(script, self._server))
            if command not in self._tried[script]
        ]

    def _refuse_next(self, script, run):
        """Returns the command, if the script failed for want of it."""
        if script not in self._turns:
            self._turns[script] = cycle(set_aside_publish(commands_of(script, self._server)))
        command = next(self._turns[script])
        self._tried[script].add(command)
        self._server.call("ACL", "SETUSER", USER, f"-{command}")
        try:
            run()  # a script that only reads may get by without that command
        except redis.ResponseError:
            return command
        finally:
            self._server.call("ACL", "SETUSER", USER, f"+{command}")
        return None


def set_aside_publish(commands):
    """Scripts do without it, which `allow_channels` tries."""
    return [command for command in commands if command != "PUBLISH"]
