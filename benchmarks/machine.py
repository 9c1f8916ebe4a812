"""Throwaway servers and process-tree accounting (Linux, standard library only)."""

import glob
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

HOST = "127.0.0.1"


class RedisServer:
    def __init__(self, directory, *options, append_only=False):
        binary = shutil.which("redis-server")
        if not binary:
            raise SystemExit("redis-server is not on PATH")
        self.port = free_port()
        self.url = f"redis://{HOST}:{self.port}/0"
        log = Path(directory, "redis.log")
        log.touch()
        self.process = subprocess.Popen(
            [
                binary,
                "--bind",
                HOST,
                "--port",
                str(self.port),
                "--dir",
                str(directory),
                "--save",
                "",
                "--appendonly",
                "yes" if append_only else "no",
                "--appendfsync",
                "everysec",
                "--logfile",
                str(log),
                *options,
            ]
        )
        # Trust our own server's log, not the port: someone else may have taken it.
        deadline = time.monotonic() + 10
        while "Ready to accept" not in log.read_text():
            if self.process.poll() is not None or time.monotonic() > deadline:
                self.stop()
                raise RuntimeError(f"redis-server did not start:\n{log.read_text()}")
            time.sleep(0.01)

    def ask(self, command):
        with socket.create_connection((HOST, self.port)) as link, link.makefile("rb") as reply:
            link.sendall(f"{command}\r\n".encode())
            head = reply.readline()
            return (reply.read(int(head[1:])) if head.startswith(b"$") else head).decode()

    def info(self):
        fields = dict(line.split(":", 1) for line in self.ask("INFO").splitlines() if ":" in line)
        return {
            "commands": int(fields["total_commands_processed"]),
            "memory": int(fields["used_memory"]),
            "cpu": float(fields["used_cpu_sys"]) + float(fields["used_cpu_user"]),
        }

    def stop(self):
        self.process.kill()
        self.process.wait()


class RedisCluster:
    """Three primaries, with the slots split as `redis-cli --cluster create` splits them."""

    def __init__(self, directory, *, append_only=False):
        self.nodes, bus_ports = [], [free_port() for _ in range(3)]
        for number, slots in enumerate(["0 5460", "5461 10922", "10923 16383"]):
            folder = Path(directory, f"node-{number}")
            folder.mkdir()
            options = ["--cluster-enabled", "yes", "--cluster-port", str(bus_ports[number])]
            self.nodes.append(node := RedisServer(folder, *options, append_only=append_only))
            node.ask(f"CLUSTER ADDSLOTSRANGE {slots}")
            node.ask(f"CLUSTER MEET {HOST} {self.nodes[0].port} {bus_ports[0]}")
        self.port = self.nodes[0].port
        self.url = f"redis+cluster://{HOST}:{self.port}"
        deadline = time.monotonic() + 30
        while not all("cluster_state:ok" in node.ask("CLUSTER INFO") for node in self.nodes):
            if time.monotonic() > deadline:
                self.stop()
                raise RuntimeError("the cluster did not form")
            time.sleep(0.05)

    def info(self):
        parts = [node.info() for node in self.nodes]
        totals = {name: sum(part[name] for part in parts) for name in parts[0]}
        return {**totals, "cpu_by_node": [part["cpu"] for part in parts]}

    def stop(self):
        for node in self.nodes:
            node.stop()


class PostgresServer:
    """Its commits do not wait for the disk, since Redis's do not either.

    It always writes its log, so `append_only` changes nothing.
    """

    SETTINGS = ("synchronous_commit=off", "shared_buffers=256MB", "max_wal_size=4GB")

    def __init__(self, directory, *, append_only=False):
        # Debian keeps the server's programs off PATH.
        initdb = shutil.which("initdb") or max(
            glob.glob("/usr/lib/postgresql/*/bin/initdb"), default=None
        )
        if not initdb:
            raise RuntimeError("PostgreSQL is not installed: initdb is not on PATH")
        # Not under `directory`, which only its owner may enter: PostgreSQL refuses to be root.
        self.folder = tempfile.mkdtemp(prefix="conqueue-benchmark-postgres-")
        user = "nobody" if os.geteuid() == 0 else None
        if user:
            shutil.chown(self.folder, user)
        self.port = free_port()
        self.url = f"postgresql://postgres@{HOST}:{self.port}/postgres"
        log = Path(directory, "postgres.log")

        def start(program, *arguments):
            with log.open("ab") as output:
                return ProcessTree(
                    [[Path(initdb).resolve().with_name(program), "-D", "data", *arguments]],
                    cwd=self.folder,
                    env={"PATH": os.environ["PATH"], "LC_ALL": "C"},
                    user=user,
                    stdout=output,
                    stderr=output,
                )

        start("initdb", "-Upostgres", "--auth=trust", "--no-sync", "-EUTF8").roots[0].wait()
        settings = [f"--{setting}" for setting in self.SETTINGS]
        self.tree = start("postgres", f"-h{HOST}", f"-p{self.port}", f"-k{self.folder}", *settings)
        [self.process] = self.tree.roots
        deadline = time.monotonic() + 30
        while "ready to accept connections" not in log.read_text():
            if self.process.poll() is not None or time.monotonic() > deadline:
                self.stop()
                raise RuntimeError(f"PostgreSQL did not start:\n{log.read_text()}")
            time.sleep(0.01)

    def info(self):
        return {"cpu": self.tree.cpu_seconds()}

    def stop(self):
        self.process.send_signal(signal.SIGQUIT)  # unlike a kill, this frees its shared memory
        self.process.wait()
        shutil.rmtree(self.folder)


class SyncedPostgresServer(PostgresServer):
    """As PostgreSQL comes: a commit waits for the disk."""

    SETTINGS = (*PostgresServer.SETTINGS, "synchronous_commit=on")


class SqliteFile:
    """No server: a file on the disk that has the temporary folder."""

    port = 0

    def __init__(self, directory, *, append_only=False):
        self.url = f"sqlite:///{Path(directory, 'tasks.db')}"

    def info(self):
        return {"cpu": 0}

    def stop(self):
        pass


def free_port():
    with socket.socket() as free:
        free.bind((HOST, 0))
        return free.getsockname()[1]


def busy_seconds():
    """CPU time the whole machine has used or had stolen, over all cores."""
    ticks = [int(t) for t in Path("/proc/stat").read_text().split()[1:9]]
    return (sum(ticks) - ticks[3] - ticks[4]) / os.sysconf("SC_CLK_TCK")


def _stat(pid):
    """The fields of /proc/PID/stat that follow the command name."""
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()


def cpu_seconds(pids):
    ticks = 0
    for pid in pids:
        with suppress(OSError):
            ticks += sum(map(int, _stat(pid)[11:15]))
    return ticks / os.sysconf("SC_CLK_TCK")


class ProcessTree:
    """Commands started here, each in a new session, and all their descendants."""

    def __init__(self, commands, **popen):
        self.roots = [subprocess.Popen(c, start_new_session=True, **popen) for c in commands]

    def pids(self):
        parents = {}
        for entry in filter(str.isdigit, os.listdir("/proc")):
            with suppress(OSError):
                parents[int(entry)] = int(_stat(entry)[1])
        found = [root.pid for root in self.roots]
        for pid in found:
            found.extend(child for child, parent in parents.items() if parent == pid)
        return found

    def cpu_seconds(self):
        return cpu_seconds(self.pids())

    def pss_mib(self):
        kib = 0
        for pid in self.pids():
            with suppress(OSError):
                lines = Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines()
                kib += sum(int(line.split()[1]) for line in lines if line.startswith("Pss:"))
        return kib / 1024

    def stop(self):
        for pid in self.pids():
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        for root in self.roots:
            with suppress(ProcessLookupError):
                os.killpg(root.pid, signal.SIGKILL)
            root.wait()
        self.roots = []  # reaped: these ids are no longer ours
