"""What the demo starts and stops: a private store and a worker."""

import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

HERE = Path(__file__).resolve().parent
START_SECONDS = 30
STOP_SECONDS = 3


@contextmanager
def private_store(folder):
    """Run a Redis that saves nothing, or else use a file. Yields its URL, and a line about it."""
    binary = shutil.which("redis-server") or shutil.which("valkey-server")
    if not binary:
        path = folder / "tasks.db"
        news = f"No Redis is on PATH, so tasks are kept in the SQLite file {path}"
        yield f"sqlite:///{path}", news
        return

    name, port = Path(binary).name, free_port()
    command = [binary, "--bind", "127.0.0.1", "--port", port, "--save", "", "--dir", folder]
    with Program(name, command, folder / "redis.log") as server:
        server.wait_for_output("Ready to accept connections")
        url = f"redis://127.0.0.1:{port}/0"
        yield url, f"Started {name} at {url}"


def parser_worker(folder):
    command = [sys.executable, HERE / "parser_worker.py"]
    return Program("The worker", command, folder / "worker.log")


class Program:
    """A process that writes to a log, and ends with its `with` block, or with this process."""

    def __init__(self, name, command, log):
        self.name = name
        self.log = log
        with log.open("wb") as output:
            self.process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=output, stderr=subprocess.STDOUT
            )
        # If this process is killed, the shell's input ends, and it kills the program.
        watch = ["/bin/sh", "-c", f"read line; kill -KILL {self.process.pid}"]
        self._watchdog = subprocess.Popen(watch, stdin=subprocess.PIPE)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.process.terminate()
        try:
            self.process.wait(STOP_SECONDS)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()
        self._watchdog.kill()
        self._watchdog.communicate()

    def output(self):
        return self.log.read_text(errors="replace")

    def check_running(self):
        if (status := self.process.poll()) is not None:
            sys.exit(f"{self.name} ended with status {status}:\n{self.output()[-2000:]}")

    def wait_for_output(self, text):
        deadline = time.monotonic() + START_SECONDS
        while text not in self.output():
            self.check_running()
            if time.monotonic() > deadline:
                sys.exit(f"{self.name} did not start in {START_SECONDS} s:\n{self.output()}")
            time.sleep(0.02)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return str(probe.getsockname()[1])
