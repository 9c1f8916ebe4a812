"""A throwaway Redis server and process-tree accounting (Linux, standard library only)."""

import os
import shutil
import signal
import socket
import subprocess
import time
from contextlib import suppress
from pathlib import Path

HOST = "127.0.0.1"


class RedisServer:
    def __init__(self, directory):
        binary = shutil.which("redis-server")
        if not binary:
            raise SystemExit("redis-server is not on PATH")
        with socket.socket() as free:
            free.bind((HOST, 0))
            self.port = free.getsockname()[1]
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
                "no",
                "--logfile",
                str(log),
            ]
        )
        # Trust our own server's log, not the port: someone else may have taken it.
        deadline = time.monotonic() + 10
        while "Ready to accept" not in log.read_text():
            if self.process.poll() is not None or time.monotonic() > deadline:
                self.stop()
                raise RuntimeError(f"redis-server did not start:\n{log.read_text()}")
            time.sleep(0.01)

    def info(self):
        with socket.create_connection((HOST, self.port)) as link, link.makefile("rb") as reply:
            link.sendall(b"INFO\r\n")
            text = reply.read(int(reply.readline()[1:])).decode()
        fields = dict(line.split(":", 1) for line in text.splitlines() if ":" in line)
        return {
            "commands": int(fields["total_commands_processed"]),
            "memory": int(fields["used_memory"]),
            "cpu": float(fields["used_cpu_sys"]) + float(fields["used_cpu_user"]),
        }

    def stop(self):
        self.process.kill()
        self.process.wait()


def busy_seconds():
    """CPU time the whole machine has used or had stolen, over all cores."""
    ticks = [int(t) for t in Path("/proc/stat").read_text().split()[1:9]]
    return (sum(ticks) - ticks[3] - ticks[4]) / os.sysconf("SC_CLK_TCK")


def _stat(pid):
    """The fields of /proc/PID/stat that follow the command name."""
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()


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
        ticks = 0
        for pid in self.pids():
            with suppress(OSError):
                ticks += sum(map(int, _stat(pid)[11:15]))
        return ticks / os.sysconf("SC_CLK_TCK")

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
