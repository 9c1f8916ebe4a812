"""Messages from a child to its supervisor.

A message is written before the call that logs it returns, so it survives a crash. It goes in
pieces that the system writes whole, each with the message's tag. So threads and forked processes
share the pipe with no lock, and a message that a kill or a timeout cuts short harms no other.
"""

import itertools
import json
import os
import select
from collections import defaultdict
from typing import Any

_PIECE_BYTES = select.PIPE_BUF - 48  # which leaves room for the tag
_MORE, _LAST = b"+", b"."


class Writer:
    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._inode = os.fstat(descriptor).st_ino
        self._numbers = itertools.count()

    def send(self, message: object) -> bool:
        """False if the supervisor has gone, or a handler has closed the pipe."""
        text = json.dumps(message, default=str, skipkeys=True).encode()
        tag = b"%d.%d" % (os.getpid(), next(self._numbers))
        try:
            if os.fstat(self._descriptor).st_ino != self._inode:
                return False
            for start in range(0, len(text), _PIECE_BYTES):
                end = start + _PIECE_BYTES
                mark = _MORE if end < len(text) else _LAST
                os.write(self._descriptor, b"%b %b %b\n" % (tag, mark, text[start:end]))
        except OSError:
            return False
        return True


class Reader:
    def __init__(self) -> None:
        self._unread = b""
        self._pieces: dict[bytes, list[bytes]] = defaultdict(list)

    def feed(self, data: bytes) -> list[Any]:
        """Returns the messages that this completes."""
        *lines, self._unread = (self._unread + data).split(b"\n")
        messages = []
        for line in lines:
            try:
                tag, mark, piece = line.split(b" ", 2)
                self._pieces[tag].append(piece)
                if mark == _LAST:
                    messages.append(json.loads(b"".join(self._pieces.pop(tag))))
            except ValueError:
                continue  # a handler wrote to a descriptor that is not its own
        return messages
