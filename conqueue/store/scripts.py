"""Assembles a script from its file in lua/ and the pieces that it names with `--use`."""

import hashlib
import re
from functools import cache
from pathlib import Path
from typing import NamedTuple

from conqueue.store.keys import CHANNELS, FAILED_SUFFIX, KEYS

_FOLDER = Path(__file__).with_name("lua")


class Script(NamedTuple):
    source: bytes
    sha: bytes


@cache
def script(name: str) -> Script:
    body = _with_pieces(name, set())
    # Only the names that the script uses are built, since that happens on every call.
    source = "\n".join(
        [
            f"local base = KEYS[1]:sub(1, {-len(KEYS['meta']) - 1})",
            _table("key", "base", KEYS, body),
            _table("channel", 'base:match("^[^{]*")', CHANNELS, body),
            f'local FAILED_SUFFIX = "{FAILED_SUFFIX}"',
            body,
        ]
    ).encode()
    return Script(source, hashlib.sha1(source, usedforsecurity=False).hexdigest().encode())


def load_all() -> None:
    """Read every file now: a deploy may replace them while a worker still forks children."""
    for path in _FOLDER.glob("*.lua"):
        script(path.stem)


def _with_pieces(name: str, included: set[str]) -> str:
    text = (_FOLDER / f"{name}.lua").read_text(encoding="utf-8")
    parts = []
    for line in re.findall(r"^--use (.+)$", text, re.MULTILINE):
        for piece in line.split(", "):
            if piece not in included:
                included.add(piece)
                parts.append(_with_pieces(f"pieces/{piece}", included))
    return "\n".join([*parts, text])


def _table(table: str, start: str, names: dict[str, str], body: str) -> str:
    used = sorted(set(re.findall(rf"(?<![\w.]){table}\.(\w+)", body)))
    fields = ", ".join(f'{name} = {start} .. "{names[name]}"' for name in used)
    return f"local {table} = {{{fields}}}"
