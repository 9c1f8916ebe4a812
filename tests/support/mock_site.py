"""A local web server that records what it is sent, and answers as a test says."""

import json
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import parse_qsl

from tests.support.waiting import wait_until


class MockSite(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.host = f"127.0.0.1:{self.server_port}"
        self.url = f"http://{self.host}"
        self.requests = []
        self._answers = {}
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()

    def answer(self, path, *answers):
        """Each is (status, headers, body), and the last repeats. A body may be a generator."""
        self._answers[path] = list(answers)

    def next_answer(self, path):
        answers = self._answers.get(path, [(200, {}, b"ok")])
        return answers.pop(0) if len(answers) > 1 else answers[0]

    def to(self, path):
        return [request for request in self.requests if request.path == path]

    def wait_for(self, path, *, count=1):
        return wait_until(lambda: self.to(path)[count - 1 :], timeout=30)[0]


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        is_json = self.headers.get("Content-Type") == "application/json"
        fields = json.loads(body) if is_json else dict(parse_qsl(body.decode(), True))
        seen = {"path": self.path, "method": self.command, "headers": self.headers, "body": body}
        when = {"at": time.monotonic(), "port": self.client_address[1]}
        self.server.requests.append(SimpleNamespace(**seen, **when, fields=fields, is_json=is_json))

        status, headers, content = self.server.next_answer(self.path)
        whole = isinstance(content, bytes)
        self.send_response(status)
        ending = {"Content-Length": len(content)} if whole else {"Connection": "close"}
        for name, value in (headers | ending).items():
            self.send_header(name, value)
        self.end_headers()
        with suppress(ConnectionError):
            for chunk in [content] if whole else content:
                self.wfile.write(chunk)

    do_GET = do_POST

    def log_message(self, *arguments):
        pass
