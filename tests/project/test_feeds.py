"""The feed aggregator in examples/, as a user runs it."""

import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.support.project import ROOT
from tests.support.waiting import assert_stays, wait_until

EXAMPLE = ROOT / "examples/feeds"


class FeedHost(BaseHTTPRequestHandler):
    def do_GET(self):
        host = self.server
        host.requests.append((self.path, time.monotonic()))
        if self.path == "/busy" and not host.refused_at:
            host.refused_at = time.monotonic()
            self.send_response(429)
            self.send_header("Retry-After", "2")
            return self.end_headers()
        host.gate.wait()
        self.send_response(200)
        self.end_headers()
        item = f"<item><title>Post</title><link>https://blog.example{self.path}</link></item>"
        return self.wfile.write(f'<rss version="2.0"><channel>{item}</channel></rss>'.encode())

    def log_message(self, *arguments):
        pass


@pytest.fixture
def host():
    with ThreadingHTTPServer(("127.0.0.1", 0), FeedHost) as server:
        server.requests, server.refused_at, server.gate = [], None, threading.Event()
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.gate.set()
        server.shutdown()


def start_worker(project):
    project.python_path.append(EXAMPLE)
    return project.start_python("-m", "conqueue", "worker", "--app", "aggregator")


def test_the_samples_make_a_digest_and_leave_nothing_running(project, client):
    run = project.start_python(EXAMPLE / "digest.py")
    assert run.wait(timeout=60) == 0
    assert run.output.count("<https://garden.example/tomatoes>") == 1
    assert "Could not read sample:moved.html: GiveUp" in run.output
    assert (client.list_lengths(), run.family()) == ({"conqueue:feeds:failed": 1}, set())


def test_a_host_gets_two_requests_at_a_time_and_a_killed_round_completes(project, host):
    urls = [f"{host.url}/{number}" for number in range(6)]
    run = project.start_python(EXAMPLE / "digest.py", "--no-worker", *urls)
    worker = start_worker(project)
    wait_until(lambda: len(host.requests) == 2)
    assert_stays(lambda: len(host.requests) == 2, seconds=0.5)
    worker.kill_all()
    host.gate.set()
    start_worker(project)
    assert run.wait(timeout=60) == 0
    assert run.output.count("https://blog.example/") == 6


def test_a_host_gets_nothing_new_during_its_retry_after(project, client, host):
    urls = [f"{host.url}/{path}" for path in ("busy", "open", "a", "b", "c")]
    run = project.start_python(EXAMPLE / "digest.py", "--no-worker", *urls)
    start_worker(project)
    wait_until(lambda: client.queue("feeds").stats().scheduled)
    host.gate.set()
    assert run.wait(timeout=60) == 0
    assert run.output.count("https://blog.example/") == 5
    assert min(at for _, at in host.requests[2:]) >= host.refused_at + 2
