"""Start the web app, conqueue and the Node.js worker app, until Ctrl-C.

Unless CONQUEUE_STORE names a store, it starts a private Redis too. With no Redis on PATH, it uses a
temporary SQLite file.
"""

import base64
import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from importlib.util import find_spec
from pathlib import Path


def main() -> None:
    if not shutil.which("node"):
        sys.exit("This demo needs node on PATH.")
    if not find_spec("feedparser"):
        sys.exit("This demo needs feedparser: pip install feedparser")
    reader, queue, fetcher, redis = free_ports(4)
    os.environ.update(
        READER_URL=f"http://127.0.0.1:{reader}",
        QUEUE_URL=f"http://127.0.0.1:{queue}",
        FETCHER_URL=f"http://127.0.0.1:{fetcher}",
        CONQUEUE_APP="settings",
        CONQUEUE_WEB_TOKEN=secrets.token_urlsafe(24),
        SIGNING_SECRET=f"whsec_{base64.b64encode(os.urandom(32)).decode()}",
    )
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    with suppress(KeyboardInterrupt), ExitStack() as running:
        if not (os.environ.get("CONQUEUE_STORE") or os.environ.get("CONQUEUE_REDIS_URL")):
            os.environ["CONQUEUE_STORE"] = private_store(running, redis)
        start(running, fetcher, "node", "fetcher.mjs", fetcher)
        start(running, None, sys.executable, "-m", "conqueue", "worker")
        start(running, queue, sys.executable, "-m", "conqueue", "web", "--port", queue)
        start(running, reader, sys.executable, "reader.py", reader)
        print(
            f"Open {os.environ['READER_URL']} and press Fetch. Ctrl-C stops everything.", flush=True
        )
        while True:
            signal.pause()


def private_store(running: ExitStack, port: str) -> str:
    """Returns its URL."""
    if server := shutil.which("redis-server") or shutil.which("valkey-server"):
        start(running, port, server, "--bind", "127.0.0.1", "--port", port, "--save", "")
        return f"redis://127.0.0.1:{port}"
    path = Path(running.enter_context(tempfile.TemporaryDirectory()), "tasks.db")
    print(f"No Redis is on PATH, so tasks are kept in the SQLite file {path}", flush=True)
    return f"sqlite:///{path}"


def start(running: ExitStack, port: str | None, *command: str) -> None:
    """Start a program, and wait until it listens on its port."""
    # In a group of its own, so that Ctrl-C reaches only us, and we stop them in order.
    process = subprocess.Popen(
        command, cwd=Path(__file__).parent, stdout=subprocess.DEVNULL, process_group=0
    )
    # If we are killed, this shell's input ends, and it kills the program.
    watch = ["/bin/sh", "-c", f"read line; kill -KILL {process.pid}"]
    watchdog = running.enter_context(
        subprocess.Popen(watch, stdin=subprocess.PIPE, process_group=0)
    )
    running.callback(watchdog.kill)
    running.callback(process.wait)
    running.callback(process.terminate)
    while port:
        with suppress(ConnectionError), socket.create_connection(("127.0.0.1", int(port))):
            return
        if process.poll() is not None:
            sys.exit(f"{' '.join(command)} did not start.")
        time.sleep(0.05)


def free_ports(count: int) -> list[str]:
    with ExitStack() as held:
        servers = [held.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [str(server.getsockname()[1]) for server in servers]


if __name__ == "__main__":
    main()
