"""A local server that keeps what Sentry's SDK sends it."""

import gzip
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class MockSentry(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.dsn = f"http://key@127.0.0.1:{self.server_port}/1"
        self.items = []  # each is (its type, its body)
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()

    @property
    def events(self):
        return [body for kind, body in self.items if kind == "event"]

    @property
    def spans(self):
        """Each top span's name, trace id and whether it is an error, from either kind of item."""
        found = []
        for kind, body in self.items:
            if kind == "transaction":
                trace = body["contexts"]["trace"]
                found.append((body["transaction"], trace["trace_id"], trace.get("status") != "ok"))
            for span in body["items"] if kind == "span" else []:
                found.append((span["name"], span["trace_id"], span["status"] != "ok"))
        return found


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if self.headers["Content-Encoding"] == "gzip":
            body = gzip.decompress(body)
        lines = [json.loads(line) for line in body.splitlines()[1:]]
        self.server.items += zip((head["type"] for head in lines[::2]), lines[1::2], strict=True)
        self.send_response(200)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *arguments):
        pass
