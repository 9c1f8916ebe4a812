"""One store with its workers, its producer and its dashboard, and what is measured of them."""

import sys
from contextlib import ExitStack, suppress
from pathlib import Path
from urllib.request import Request, urlopen

import psutil
from sqlalchemy import create_engine

from conqueue import outbox
from tests.support.process import Process
from tests.support.settings import inherited_environment
from tests.support.topologies import Cluster, Servers

ROOT = Path(__file__).parents[2]
STORES = ("single", "cluster", "sqlite")
_APP = ("--app", "tests.soak.application")
_QUEUES = ("default", "hosts", "ledger", "readings")
_PAGES = ("/", "/queue?name=default", "/failures", "/workers", "/schedules", "/metrics")
_START_SECONDS = 90
_TOKEN = "a-token-for-the-soak-alone"


class Site(ExitStack):
    def __init__(self, store, folder):
        super().__init__()
        self.store = store
        self._folder = folder
        self._nodes = []
        self._programs = {}

    def start(self):
        database = f"sqlite:///{self._folder / 'shop.db'}"
        outbox.metadata.create_all(create_engine(database))
        self._environment = inherited_environment() | {
            "PYTHONPATH": str(ROOT),
            "CONQUEUE_STORE": self._start_store(),
            "CONQUEUE_OUTBOX_URL": database,
            "CONQUEUE_WEB_TOKEN": _TOKEN,
        }
        worker = ("conqueue", "worker", *_APP)
        self._run("worker", *worker, *_QUEUES, "timed")
        self._run("concurrent worker", *worker, "--processes", "1", "--concurrency", "20", *_QUEUES)
        self._run("crashing worker", *worker, "--processes", "1", "fragile")
        self._run("dashboard", "conqueue", "web", *_APP, "--port", "0")
        self._run("producer", "tests.soak.application")

    def wait_until_ready(self):
        pattern = r"http://127\.0\.0\.1:\d+"
        self._url = self._programs["dashboard"].wait_for_output(pattern, timeout=_START_SECONDS)[0]
        self._programs["producer"].wait_for_output("first round|Traceback", timeout=_START_SECONDS)
        # A worker opens a second connection for its leases when Redis is first slow to answer. Left
        # to chance, that could happen late in the run, and look like growth.
        for node in self._nodes:
            node.call("CLIENT", "PAUSE", 2500)

    def measure(self):
        """By what was measured, and its unit."""
        for name, program in self._programs.items():
            if not program.is_running():
                sys.exit(f"On {self.store}, the {name} exited:\n{program.output[-3000:]}")
        for page in _PAGES:
            request = Request(self._url + page, headers={"Authorization": f"Bearer {_TOKEN}"})
            with urlopen(request, timeout=60) as response:
                response.read()
        sample = self._measure_store()
        for name, program in self._programs.items():
            totals = map(sum, zip(*_measure_processes(program.family()), strict=True))
            sample |= {
                (name, unit): total
                for unit, total in zip(("KiB", "descriptors", "threads"), totals, strict=True)
            }
        return sample

    def finish(self):
        """Returns the producer's last words."""
        producer = self._programs["producer"]
        if producer.stop():
            sys.exit(f"On {self.store}, the producer failed:\n{producer.output[-3000:]}")
        return producer.output.splitlines()[-1]

    def _start_store(self):
        if self.store == "sqlite":
            return f"sqlite:///{self._folder / 'tasks.db'}"
        if self.store == "single":
            self._nodes = [self.enter_context(Servers(self._folder)).add()]
            return self._nodes[0].url
        cluster = self.enter_context(Cluster(self._folder)).start()
        self._nodes = cluster.nodes
        return cluster.url

    def _run(self, name, *arguments):
        program = Process(["-m", *arguments], folder=self._folder, environment=self._environment)
        self.callback(program.kill_all)
        self._programs[name] = program

    def _measure_store(self):
        if not self._nodes:
            return {
                (name, "KiB"): (self._folder / name).stat().st_size // 1024
                for name in ("tasks.db", "tasks.db-wal")
            }
        facts = [node.connection.info() for node in self._nodes]
        return {
            ("Redis", "KiB"): sum(one["used_memory"] for one in facts) // 1024,
            ("Redis", "keys"): sum(node.call("DBSIZE") for node in self._nodes),
            ("Redis", "connections"): sum(one["connected_clients"] for one in facts),
        }


def _measure_processes(pids):
    """Memory is the unique set size, so that what a fork shares is not counted twice."""
    for pid in pids:
        with suppress(psutil.NoSuchProcess):  # a child that crashed
            one = psutil.Process(pid)
            yield one.memory_full_info().uss // 1024, one.num_fds(), one.num_threads()
