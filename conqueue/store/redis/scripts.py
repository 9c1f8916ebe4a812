"""Assembles a script from its file in lua/.

A line `--use a, b` becomes those files of lua/pieces, unless they came earlier. `key.NAME` and
`channel.NAME` become the names that keys.py gives. A script that writes starts with access.py's
check.

Lua allows a script 200 local names, and the largest have nearly that many. So a piece may have a
line `--export a, b`: of the names that it defines below that line, others see only those functions.
"""

import hashlib
import re
from functools import cache
from pathlib import Path
from typing import NamedTuple

from conqueue.lib import http_tasks
from conqueue.lib.names import ENDINGS_SUFFIX
from conqueue.store.redis import access
from conqueue.store.redis.keys import CHANNELS, FAILED_SUFFIX, KEYS

_FOLDER = Path(__file__).with_name("lua")
_PRELUDE = f"""\
local base = KEYS[1]:sub(1, {-len(KEYS["meta"]) - 1})
local prefix = base:match("^[^{{]*")
"""
_CONSTANTS = {
    "FAILED_SUFFIX": FAILED_SUFFIX,
    "ENDINGS_SUFFIX": ENDINGS_SUFFIX,
    "HTTP_REQUEST": http_tasks.REQUEST,
    "HTTP_ENDED": http_tasks.ENDED,
}


class Script(NamedTuple):
    source: bytes
    sha: bytes


@cache
def script(name: str) -> Script:
    text = re.sub(r"(?<![\w.])(key|channel)\.(\w+)", _spell_out, _with_pieces(name, set()))
    for constant, value in _CONSTANTS.items():
        text = text.replace(constant, f'"{value}"')
    source = (_PRELUDE + access.check_for(text) + text).encode()
    return Script(source, hashlib.sha1(source, usedforsecurity=False).hexdigest().encode())


def load_all() -> None:
    """Read every file now: a deploy may replace them while a worker still forks children."""
    for path in _FOLDER.glob("*.lua"):
        script(path.stem)


def _with_pieces(name: str, included: set[str]) -> str:
    def expand(line: re.Match[str]) -> str:
        parts = []
        for piece in line[1].split(", "):
            if piece not in included:
                included.add(piece)
                parts.append(_with_pieces(f"pieces/{piece}", included))
        return "".join(parts)

    text = (_FOLDER / f"{name}.lua").read_text(encoding="utf-8")
    return re.sub(r"^ *--use (.+)$", expand, _with_private_names(text), flags=re.MULTILINE)


def _with_private_names(text: str) -> str:
    if not (line := re.search(r"^--export (.+)$", text, flags=re.MULTILINE)):
        return text
    body = text[line.end() :]
    for name in line[1].split(", "):
        body = body.replace(f"local function {name}(", f"function {name}(")
    return f"{text[: line.start()]}local {line[1]} do{body}end\n"


def _spell_out(name: re.Match[str]) -> str:
    if name[1] == "key":
        return f'base .. "{KEYS[name[2]]}"'
    return f'prefix .. "{CHANNELS[name[2]]}"'
