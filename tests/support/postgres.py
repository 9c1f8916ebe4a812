"""A private PostgreSQL, with its data in a temporary folder and on a free port."""

import glob
import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import psycopg

from tests.support.redis_server import reserve_port
from tests.support.waiting import wait_until


class PostgresServer:
    """Anyone may log in as `postgres`. `new_database` gives a test one of its own."""

    def __enter__(self):
        # Not under pytest's folder, which only its owner may enter: PostgreSQL refuses to be root.
        self._folder = Path(tempfile.mkdtemp(prefix="conqueue-postgres-"))
        self._user = "nobody" if os.geteuid() == 0 else None
        if self._user:
            shutil.chown(self._folder, self._user)
        self._log = self._folder / "log"
        self._databases = 0
        self._reservation = reserve_port()
        self.port = self._reservation.getsockname()[1]
        created = self._start(
            "initdb", "--username=postgres", "--auth=trust", "--no-sync", "-EUTF8"
        )
        assert created.wait() == 0, self._log.read_text()
        self.start()
        return self

    def __exit__(self, *exception):
        self.stop()
        self._reservation.close()
        shutil.rmtree(self._folder)

    def start(self):
        """Start, with the data that it had."""
        self._log.write_text("")  # it says when this start is ready
        self._server = self._start(
            "postgres", "-h127.0.0.1", f"-p{self.port}", f"-k{self._folder}", "-F"
        )
        wait_until(self._is_ready, timeout=60)

    def stop(self, *, immediate=False):
        """Its fast shutdown. After an immediate one, it starts as after a crash."""
        self._server.send_signal(signal.SIGQUIT if immediate else signal.SIGINT)
        self._server.wait(60)

    def url(self, database="postgres"):
        return f"postgresql://postgres@127.0.0.1:{self.port}/{database}"

    def new_database(self):
        """Returns its URL."""
        self._databases += 1
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE test_{self._databases}")
        return self.url(f"test_{self._databases}")

    def _start(self, program, *arguments):
        with self._log.open("ab") as log:
            return subprocess.Popen(
                [_find(program), "-D", self._folder / "data", *arguments],
                cwd=self._folder,
                env={"PATH": os.environ["PATH"], "LC_ALL": "C"},
                user=self._user,
                stdout=log,
                stderr=log,
            )

    def _is_ready(self):
        # Our own server's log, not the port: someone else may have taken that.
        assert self._server.poll() is None, self._log.read_text()
        return "ready to accept connections" in self._log.read_text()


def _find(program):
    """Debian keeps the server's programs off PATH."""
    found = [*sorted(glob.glob(f"/usr/lib/postgresql/*/bin/{program}")), shutil.which(program)]
    assert found[0], "The tests need PostgreSQL. tools/test installs it."
    return found[0]
