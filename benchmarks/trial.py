"""One workload on one system: its server, its workers and its producer."""

import json
import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import probe
from machine import ProcessTree
from workloads import APPEND_ONLY

HERE = Path(__file__).resolve().parent


class Trial(ExitStack):
    """One run of one workload on one system, with a server of its own."""

    def __init__(self, system, workload, args):
        super().__init__()
        self.args = args
        self.adapter = system.adapter
        self.directory = Path(
            self.enter_context(tempfile.TemporaryDirectory(prefix="conqueue-benchmark-"))
        )
        self.server = system.server(self.directory, append_only=workload in APPEND_ONLY)
        self.callback(self.server.stop)
        self.marks = probe.Marks(self.directory)
        self.watchers = ProcessTree([])
        self.log = self.directory / "workers.log"
        options = {**system.options, **dict(args.set)}
        self.env = {
            **os.environ,
            "BENCHMARK_OPTIONS": json.dumps(options),
            "PYTHONPATH": os.pathsep.join(map(str, [HERE, system.source])),
            "BENCHMARK_PORT": str(self.server.port),
            "BENCHMARK_URL": self.server.url,
            "BENCHMARK_DIR": str(self.directory),
            "BENCHMARK_WORKLOAD": workload,
        }

    def call(self, *argv, timeout=60):
        done = subprocess.run(
            [sys.executable, *map(str, argv)],
            env=self.env,
            cwd=self.directory,
            capture_output=True,
            text=True,
            timeout=timeout,
        )
        if done.returncode:
            raise RuntimeError(done.stderr[-2000:])
        return json.loads(done.stdout.splitlines()[-1])

    def client(self, *argv):
        return self.call(HERE / "client.py", self.adapter, *argv, timeout=300)

    def watch_outcomes(self, count):
        """Return a function that waits for that many outcomes, and gives the time of the last."""
        self.watchers = ProcessTree(
            [[sys.executable, HERE / "client.py", self.adapter, "watch", str(count)]],
            env=self.env,
            cwd=self.directory,
            stdout=subprocess.PIPE,
            stderr=self.enter_context(self.log.open("ab")),
        )
        self.callback(self.watchers.stop)
        output = self.enter_context(self.watchers.roots[0].stdout)
        output.readline()  # it has connected, so its start takes no CPU from the drain

        def stored_at():
            if not (line := output.readline()):
                raise RuntimeError("not every outcome was stored")
            return json.loads(line)

        return stored_at

    def start_workers(self, about):
        workers = ProcessTree(
            [[sys.executable, *argv] for argv in about["workers"]],
            env={**self.env, **about["worker_env"]},
            cwd=self.directory,
            stdin=subprocess.DEVNULL,
            stdout=self.enter_context(self.log.open("ab")),
            stderr=subprocess.STDOUT,
        )
        self.callback(workers.stop)
        return workers

    def worker_output(self):
        return self.log.read_text(errors="replace")[-2000:] if self.log.exists() else ""
