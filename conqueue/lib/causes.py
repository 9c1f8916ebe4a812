"""Says which errors are the same one, so that a store can list failures in groups.

An error's *place* is the innermost frame of the application's own code. Errors with one type and
one place share a *fingerprint*. A place counts by its module, its function and its source text, so
that it outlasts a deploy that moves lines or changes the folder. An error that has no place goes by
its task's function, and by its message less the parts that differ from task to task.

A worker puts both into the error's JSON. A store groups the errors that it makes itself by type.
"""

import hashlib
import linecache
import os
import re
import traceback
from collections.abc import Iterator
from itertools import islice
from pathlib import PurePath
from types import TracebackType
from typing import NamedTuple

from conqueue.lib.exceptions import TaskTimeout
from conqueue.lib.records import TaskError

_OURS = "conqueue"
_STANDARD_LIBRARY = os.path.dirname(traceback.__file__) + os.sep
_INSTALLED = re.compile(r"[/\\](site|dist)-packages[/\\]")
_BARE_YIELD = re.compile(r"(.*=)?\s*yield\s*(#.*)?")
# One line, such as import_module(name), can raise these for faults that have nothing in common.
_ABOUT_A_NAME = (ImportError, AttributeError, NameError)
_MAX_CHAIN = 8
_MAX_CHARACTERS = 300


class Cause(NamedTuple):
    fingerprint: str
    place: str | None  # for people: "shop/tasks.py:31 in charge", or else the task's function

    def as_json(self) -> dict[str, str]:
        return {name: value for name, value in self._asdict().items() if value}


class _Place(NamedTuple):
    words: str
    identity: str


def of_exception(
    error: BaseException, message: str, function: str | None = None, handler: object = None
) -> Cause:
    """`function` is the task's type. `handler` tells which installed package is the application."""
    kind, module = type(error).__name__, getattr(handler, "__module__", None) or ""
    if not function and module:
        function = f"{module}.{getattr(handler, '__qualname__', type(handler).__name__)}"
    if isinstance(error, TaskTimeout):  # it is raised wherever the handler happens to be
        return of_message(kind, "", function)
    package = module.partition(".")[0]
    if package == _OURS:  # an adapter, such as Django's, whose types are import paths
        package = (function or "").partition(".")[0]

    chain = [*islice(_chain(error), _MAX_CHAIN)]
    places = [place for one in chain if (place := _place_of(one, package))]
    if not places:
        return of_message(kind, message, function)
    inner_kinds = [
        type(one.exceptions[0]).__name__ for one in chain if isinstance(one, BaseExceptionGroup)
    ]
    names = re.findall(r"'([\w.]+)'", message) if isinstance(error, _ABOUT_A_NAME) else []
    shown = places[-1] if isinstance(error, BaseExceptionGroup) else places[0]
    words = (kind, *inner_kinds, *names, *(place.identity for place in places))
    return Cause(fingerprint_of(*words), _cut(shown.words))


def of_message(kind: str, message: str, function: str | None = None) -> Cause:
    fingerprint = fingerprint_of(kind, function or "", _pattern_of(message))
    return Cause(fingerprint, _cut(function) if function else None)


def group_of(error: TaskError) -> str:
    """The id of its FailureGroup."""
    return error.fingerprint or fingerprint_of(error.type)


def fingerprint_of(*words: str) -> str:
    text = "\0".join(words).encode(errors="backslashreplace")
    return hashlib.sha1(text, usedforsecurity=False).hexdigest()[:16]


def _chain(error: BaseException) -> Iterator[BaseException]:
    """It, and then what it wraps: one `raise ... from` may pass on many different faults."""
    while True:
        yield error
        inner = error.exceptions[0] if isinstance(error, BaseExceptionGroup) else error.__cause__
        if not isinstance(inner, Exception):  # a cancel, say, which also strikes anywhere
            return
        error = inner


def _place_of(error: BaseException, package: str) -> _Place | None:
    frames, entry = [], error.__traceback__
    while entry:
        frames.append(entry)
        entry = entry.tb_next
    return next((_read(one) for one in reversed(frames) if _is_own(one, package)), None)


def _is_own(entry: TracebackType, package: str) -> bool:
    file, top = entry.tb_frame.f_code.co_filename, _module_of(entry).partition(".")[0]
    is_source = file.endswith(".py") or os.path.isabs(file)  # not generated code, nor Cython's
    if top == _OURS or not is_source:
        return False
    if top != package if _INSTALLED.search(file) else file.startswith(_STANDARD_LIBRARY):
        return False
    # Every error of a task passes through the `yield` of each around_task hook.
    line = linecache.getline(file, entry.tb_lineno or 0, entry.tb_frame.f_globals)
    return not _BARE_YIELD.fullmatch(line.strip())


def _read(entry: TracebackType) -> _Place:
    code = entry.tb_frame.f_code
    parts = PurePath(code.co_filename).parts
    depth = _module_of(entry).count(".") + 1 + (parts[-1] == "__init__.py")
    path, first = "/".join(parts[-depth:]), entry.tb_lineno or code.co_firstlineno
    position = next(islice(code.co_positions(), max(0, entry.tb_lasti // 2), None), (None, None))
    last = max(first, position[1] or first)

    lines = linecache.getlines(code.co_filename, entry.tb_frame.f_globals)
    before = "".join("".join(lines[code.co_firstlineno - 1 : first - 1]).split())
    if text := "".join("".join(lines[first - 1 : last]).split()):
        identity = f"{before.count(text)} {text}"  # a function may have the same statement twice
    else:  # it was deployed without its source
        identity = str(first - code.co_firstlineno)
    return _Place(f"{path}:{first} in {code.co_name}", f"{path} {code.co_qualname} {identity}")


def _module_of(entry: TracebackType) -> str:
    return str(entry.tb_frame.f_globals.get("__name__", ""))


def _pattern_of(message: str) -> str:
    """Without URLs, quoted text, addresses, hosts and words with digits, but with HTTP statuses."""
    message = message[:_MAX_CHARACTERS].partition("\n")[0]
    is_about_http = re.search(r"^[45]\d\d |status|HTTP", message)
    if re.fullmatch(r"'[^']*'", message):  # as a KeyError's is
        return message
    message = re.sub(r"""[a-zA-Z]+://[^\s'"]+|"[^"]*"|(?<![\w'])'[^']*'""", "…", message)

    def hide(word: re.Match[str]) -> str:
        is_status = is_about_http and re.fullmatch(r"[45]\d\d", word[0])
        return "…" if re.search(r"[\d.@]", word[0]) and not is_status else word[0]

    return re.sub(r"[\w+-]+(?:[.@][\w+-]+)*", hide, message)


def _cut(text: str) -> str:
    """A file's name may have lone surrogates, which JSON cannot hold."""
    return text[-_MAX_CHARACTERS:].encode(errors="backslashreplace").decode()
