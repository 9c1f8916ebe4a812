"""The commands in examples/docker/compose.yaml, as plain processes. No image is built."""

import re

import yaml

from tests.support.project import ROOT, Project
from tests.support.redis_server import RedisServer

EXAMPLE = ROOT / "examples/docker"


def test_two_producers_feed_two_workers(tmp_path, installed):
    services = yaml.safe_load((EXAMPLE / "compose.yaml").read_text())["services"]
    for script in EXAMPLE.glob("*.py"):
        (tmp_path / script.name).write_text(script.read_text())

    def start(name):
        program, *arguments = services[name]["command"]
        return project.start_python(*([] if program == "python" else ["-m", program]), *arguments)

    with (
        RedisServer(tmp_path, *services["redis"]["command"][1:]) as server,
        Project(tmp_path, REDIS_URL=server.url) as project,
    ):
        project.python_path = [installed]
        first, second, *_ = map(start, ["worker", "worker", "orders", "newsletters"])
        first.wait_for_output("started")
        assert first.stop() == 0
        second.wait_for_output(r"confirmed order \d")
        second.wait_for_output(r"sent newsletter \d")
        assert server.connection.info()["aof_enabled"] == 1


def test_the_dockerfile_copies_files_that_exist():
    lines = re.findall(r"^COPY (.+) \S+$", (EXAMPLE / "Dockerfile").read_text(), re.MULTILINE)
    assert [name for name in " ".join(lines).split() if not list(ROOT.glob(name))] == []
    assert len(lines) == 3
