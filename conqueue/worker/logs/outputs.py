"""The supervisor's streams and files, under names that a child can work out for itself.

A fresh child has handlers of its own, so an output is named after where it writes.
"""

import logging
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from logging.handlers import BaseRotatingHandler, QueueListener, WatchedFileHandler
from typing import Any, NamedTuple

from msgspec import Struct

# The standard library's classes whose `emit` writes a line, subclasses first. What any other
# subclass adds to `emit` runs in the child.
WRITERS = (BaseRotatingHandler, WatchedFileHandler, logging.FileHandler, logging.StreamHandler)
_STANDARD_DESCRIPTORS = (1, 2)


class Attachment(NamedTuple):
    """A handler on one of the supervisor's loggers. `number` leads back to it."""

    logger: str
    kind: str
    level: int
    number: int


class SetUp(Struct, frozen=True):
    """The supervisor's logging, as it was when a child started."""

    outputs: list[str]
    levels: dict[str, int]
    unpropagated: list[str]
    attachments: list[Attachment]


class Outputs:
    def __init__(self) -> None:
        self._by_name: dict[str, logging.StreamHandler[Any]] = {}
        self._by_number: dict[int, logging.Handler] = {}

    def describe(self) -> SetUp:
        """From now on, a child may send what the result names."""
        for handler in all_handlers():
            if isinstance(handler, logging.StreamHandler) and id(handler) not in self._by_number:
                # For good: a child that was forked in mid-write would keep a passing change.
                handler.format = partial(_format_once, handler.format)  # type: ignore[method-assign]
                self._by_name[name_of(handler)] = handler
            self._by_number[id(handler)] = handler
        loggers = all_loggers()
        return SetUp(
            outputs=list(self._by_name),
            levels={logger.name: logger.level for logger in loggers if logger.level},
            unpropagated=[logger.name for logger in loggers if not logger.propagate],
            attachments=[
                Attachment(logger.name, kind_of(handler), handler.level, id(handler))
                for logger in loggers
                for handler in logger.handlers
            ],
        )

    def write(self, name: str, record: logging.LogRecord) -> None:
        """The record's `finished_line`, with the rotation that the output's class does."""
        handler = self._by_name[name]
        writer: Any = next(kind for kind in WRITERS if isinstance(handler, kind))
        handler.acquire()
        try:
            writer.emit(handler, record)
        finally:
            handler.release()

    def handle(self, number: int, record: logging.LogRecord) -> None:
        self._by_number[number].handle(record)


def name_of(handler: "logging.StreamHandler[Any]") -> str:
    return f"{_place(handler) or id(handler)} {handler.terminator!r}"


def kind_of(handler: logging.Handler) -> str:
    """Equal for the handlers that the same code makes in two processes."""
    return f"{type(handler).__qualname__} {_place(handler)}"


def all_loggers() -> list[logging.Logger]:
    known: list[Any] = list(logging.root.manager.loggerDict.values())
    return [logging.root, *(logger for logger in known if isinstance(logger, logging.Logger))]


def all_handlers() -> list[logging.Handler]:
    """Oldest first, with those that only another handler or a listener refers to."""
    made = [reference() for reference in list(logging._handlerList)]  # type: ignore[attr-defined]
    attached = [handler for logger in all_loggers() for handler in logger.handlers]
    every = filter(None, [*made, *attached, logging.lastResort])
    return list({id(handler): handler for handler in every}.values())


def listener_on(thread: threading.Thread) -> QueueListener | None:
    owner = getattr(getattr(thread, "_target", None), "__self__", None)
    return owner if isinstance(owner, QueueListener) else None


def _place(handler: Any) -> str:
    if isinstance(handler, logging.FileHandler):
        return handler.baseFilename
    with suppress(AttributeError, OSError, ValueError):  # no stream, no descriptor, or closed
        if (descriptor := handler.stream.fileno()) in _STANDARD_DESCRIPTORS:
            return f"descriptor {descriptor}"
    return ""


def _format_once(own_format: Callable[[logging.LogRecord], str], record: logging.LogRecord) -> str:
    line: str | None = getattr(record, "finished_line", None)
    return own_format(record) if line is None else line
