"""What can happen to a script on its way: it runs twice, or Redis refuses one of its commands."""

import re
from collections import defaultdict
from contextlib import ExitStack, contextmanager
from itertools import cycle
from unittest import mock

import redis

from conqueue.store.redis import scripts
from conqueue.store.redis.connection import link
from conqueue.store.redis.connection.route import Route

USER = "worker"


def commands_of(script, server):
    """By the server's own list of commands, so that one which access.py lacks is tried too."""
    named = set(re.findall(r'"([A-Z]+)"', scripts.script(script).source.decode()))
    return sorted(named & {name.decode().upper() for name in server.call("COMMAND", "LIST")})


class Mishaps:
    """`tried` has the commands that were refused, by script."""

    def __init__(self, server):
        self.url = f"redis://{USER}:pw@{server.address}"
        self.tried = defaultdict(set)
        self._server = server
        self._turns = {}
        self.allow_channels(True)

    def allow_channels(self, allowed):
        channels = "&*" if allowed else "resetchannels"
        self._server.call("ACL", "SETUSER", USER, "on", ">pw", "~*", "+@all", channels)

    @contextmanager
    def around_scripts(self, twice, places):
        """Before each script, refuse the next few of its commands; with `twice`, also repeat it.

        `places` reads where every task is.
        """
        evaluate, together = Route.evaluate, link.evaluate_together

        def disturb(route, name, arguments):
            for _ in range(3):
                self._refuse_next(name, lambda: evaluate(route, name, arguments), places)
            if twice:
                evaluate(route, name, arguments)

        def evaluate_one(*request):
            disturb(*request)
            return evaluate(*request)

        def evaluate_many(requests):
            for request in requests:
                disturb(*request)
            return together(requests)

        with ExitStack() as patches:
            patches.enter_context(mock.patch.object(Route, "evaluate", evaluate_one))
            patches.enter_context(mock.patch.object(link, "evaluate_together", evaluate_many))
            yield

    def _refuse_next(self, script, run, places):
        if script not in self._turns:
            self._turns[script] = cycle(set_aside_publish(commands_of(script, self._server)))
        command, before = next(self._turns[script]), places()
        self.tried[script].add(command)
        self._server.call("ACL", "SETUSER", USER, f"-{command}")
        try:
            run()  # a script that only reads may get by without that command
        except redis.ResponseError:
            assert places() == before, f"{script} stopped half-way when {command} was refused"
        finally:
            self._server.call("ACL", "SETUSER", USER, f"+{command}")


def set_aside_publish(commands):
    """Scripts do without it, which `allow_channels` tries."""
    return [command for command in commands if command != "PUBLISH"]
