"""Serves the application under a path, whether or not a proxy strips that from its requests."""

import re

from starlette.applications import Starlette
from starlette.routing import Match
from starlette.types import Receive, Scope, Send

from conqueue import ConfigError

# A stripped path that begins with one of these could be taken for one that is not stripped.
_OUR_FOLDERS = ("api", "do", "static")


class UnderRoot:
    def __init__(self, web: Starlette, root: str) -> None:
        self._web, self._root = web, _check(root)
        asked = {"type": "http", "method": "GET", "path": self._root, "headers": []}
        self._is_our_page = any(one.matches(dict(asked))[0] != Match.NONE for one in web.routes)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            path = scope["path"]
            if path == self._root and not self._is_our_page:
                path += "/"
            elif not path.startswith(f"{self._root}/"):
                path = self._root + path
            scope = {**scope, "root_path": self._root, "path": path}
        await self._web(scope, receive, send)


def _check(given: str) -> str:
    root = given.rstrip("/")
    if not re.fullmatch(r"(/(?!\.\.?(/|$))[\w.~-]+)*", root, re.ASCII):
        raise ConfigError(
            f"--root-path is {given!r}; give a path such as /ops/tasks, "
            "of letters, digits and -._~ between its slashes."
        )
    if root and (first := root.split("/")[1]) in _OUR_FOLDERS:
        raise ConfigError(
            f"--root-path is {given!r}, but the dashboard has a /{first} of its own. "
            "Begin it with another name, such as /ops."
        )
    return root
