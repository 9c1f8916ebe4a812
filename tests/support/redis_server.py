"""A private redis-server that a test may stop, freeze and restart."""

import signal
import socket
import subprocess
from pathlib import Path

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from tests.support.process import is_stopped
from tests.support.waiting import wait_until


class RedisServer:
    def __init__(self, folder, *arguments, security=None, config=None):
        self.folder = folder
        self._arguments = arguments
        self._reservation = reserve_port()
        self.port = self._reservation.getsockname()[1]
        self.address = f"127.0.0.1:{self.port}"
        self.url = f"redis://{self.address}/0"
        login = security.client_options() if security else {}
        self.connection = redis.Redis("127.0.0.1", self.port, retry=Retry(NoBackoff(), 1), **login)
        self._raw = redis.Redis(
            "127.0.0.1", self.port, retry=Retry(NoBackoff(), 1), protocol=2, **login
        )
        self._raw.response_callbacks.clear()
        self._config = ["redis.conf"] if config else []
        if config:
            (folder / "redis.conf").write_text(f"{config}\n")
        if security:
            self._arguments += (*security.server_arguments(self.port, sentinel=bool(config)),)

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *exception):
        self.kill()
        self.connection.close()
        self._raw.close()
        self._reservation.close()

    def start(self, *, wait_for_data=True):
        """Start, with the data that `stop` saved."""
        # A save point that never falls due, because Redis saves on TERM only if it has one.
        options = ["--bind", "127.0.0.1", "--port", str(self.port), "--save", "86400 1"]
        self._process = subprocess.Popen(
            ["redis-server", *self._config, *options, "--logfile", "redis.log", *self._arguments],
            cwd=self.folder,
        )
        wait_until(lambda: self._answers(wait_for_data), timeout=120)  # it may have a lot to load

    def stop(self):
        self._process.terminate()
        self._process.wait()

    def kill(self):
        self._process.kill()
        self._process.wait()

    def freeze(self):
        """Unless WAIT_FOR_REPLICAS is set, a client may ask about replicas before it writes.

        So a test that needs the write itself to reach a frozen server must set that.
        """
        self._process.send_signal(signal.SIGSTOP)
        wait_until(lambda: is_stopped(self._process.pid))

    def thaw(self):
        self._process.send_signal(signal.SIGCONT)

    def call(self, *words):
        """A command's reply as Redis gives it."""
        return self._raw.execute_command(*words)

    def has_replica(self):
        return b"state=online" in self.call("INFO", "replication")

    def scheduled_seconds(self):
        """How long the server has had a CPU, and how long it has waited for one."""
        ran, waited, _ = Path(f"/proc/{self._process.pid}/schedstat").read_text().split()
        return int(ran) / 1e9, int(waited) / 1e9

    def _answers(self, with_data):
        assert self._process.poll() is None, f"redis-server exited; see {self.folder}/redis.log"
        try:
            return self.connection.ping()
        except redis.AuthenticationError:
            return True
        except redis.BusyLoadingError:
            return not with_data
        except redis.ConnectionError:
            return False


def reserve_port():
    # Bound but never listening: Redis can share the port, and no other test is given it
    # while this server is down.
    reservation = socket.socket()
    reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    reservation.bind(("", 0))
    return reservation
