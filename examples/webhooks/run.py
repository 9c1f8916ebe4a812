"""Start the web app, conqueue and the Node.js worker app, until Ctrl-C.

It starts a private Redis too, unless CONQUEUE_REDIS_URL names one.
"""

import base64
import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path


def main() -> None:
    own_redis = "CONQUEUE_REDIS_URL" not in os.environ
    for program in ["node", "redis-server"] if own_redis else ["node"]:
        if not shutil.which(program):
            sys.exit(f"This demo needs {program} on PATH.")
    reader, queue, fetcher, redis = free_ports(4)
    os.environ.setdefault("CONQUEUE_REDIS_URL", f"redis://127.0.0.1:{redis}")
    os.environ.update(
        READER_URL=f"http://127.0.0.1:{reader}",
        QUEUE_URL=f"http://127.0.0.1:{queue}",
        FETCHER_URL=f"http://127.0.0.1:{fetcher}",
        CONQUEUE_APP="settings",
        CONQUEUE_WEB_TOKEN=secrets.token_urlsafe(24),
        SIGNING_SECRET=f"whsec_{base64.b64encode(os.urandom(32)).decode()}",
    )
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), ExitStack() as running:
        if own_redis:
            start(
                running, redis, "redis-server", "--bind", "127.0.0.1", "--port", redis, "--save", ""
            )
        start(running, fetcher, "node", "fetcher.mjs", fetcher)
        start(running, None, sys.executable, "-m", "conqueue", "worker")
        start(running, queue, sys.executable, "-m", "conqueue", "web", "--port", queue)
        start(running, reader, sys.executable, "reader.py", reader)
        print(
            f"Open {os.environ['READER_URL']} and press Fetch. Ctrl-C stops everything.", flush=True
        )
        while True:
            signal.pause()


def start(running: ExitStack, port: str | None, *command: str) -> None:
    """Start a program, and wait until it listens on its port."""
    # In a group of its own, so that Ctrl-C reaches only us, and we stop them in order.
    process = subprocess.Popen(
        command, cwd=Path(__file__).parent, stdout=subprocess.DEVNULL, process_group=0
    )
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
