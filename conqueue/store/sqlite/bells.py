"""Wakes children and supervisors, through a named pipe for each in a folder beside the file.

A ring is only a hint: whoever misses one looks again before long. So a pipe that cannot be made or
written costs time, and nothing else.
"""

import hashlib
import os
from contextlib import suppress


class Pipe:
    def __init__(self, descriptor: int, path: str) -> None:
        self.descriptor, self._path = descriptor, path

    def silence(self) -> bool:
        try:
            return bool(os.read(self.descriptor, 65536))
        except OSError:  # it is empty, or a handler has closed it
            return False

    def close(self) -> None:
        os.close(self.descriptor)
        with suppress(OSError):
            os.unlink(self._path)


class Pipes:
    def __init__(self, folder: str) -> None:
        self._folder = folder

    def listen(self, name: str) -> Pipe | None:
        path = self._path_of(name)
        with suppress(OSError):
            with suppress(FileExistsError):
                os.mkdir(self._folder, 0o700)
            with suppress(FileExistsError):
                os.mkfifo(path, 0o600)
            return Pipe(os.open(path, os.O_RDWR | os.O_NONBLOCK), path)
        return None

    def ring(self, name: str) -> None:
        with suppress(OSError):  # it has gone, or has been rung so often that its pipe is full
            descriptor = os.open(self._path_of(name), os.O_RDWR | os.O_NONBLOCK)
            try:
                os.write(descriptor, b"!")
            finally:
                os.close(descriptor)

    def remove(self, name: str) -> None:
        with suppress(OSError):
            os.unlink(self._path_of(name))

    def _path_of(self, name: str) -> str:
        return os.path.join(self._folder, hashlib.sha256(name.encode()).hexdigest()[:24])
