"""A local site to crawl, with the kinds of link that trip a crawler. It logs each request."""

from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

PORT = 8002
PATHS = ["/", *(f"/pages/{number}" for number in range(1, 300))]


class Site(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        if self.path == "/moved":
            self.answer(301, {"Location": "/pages/1"})
        elif self.path in PATHS:
            self.answer(200, {"Content-Type": "text/html"}, self.page(PATHS.index(self.path)))
        else:
            self.answer(404, {})

    def page(self, number: int) -> str:
        """The pages form a tree, and each also links to its parent and to itself."""
        links = [*PATHS[3 * number + 1 : 3 * number + 4], f"{PATHS[number // 3]}#part-{number}"]
        links += ["#top", "mailto:owner@example.org", "http://[malformed"]
        if number % 50 == 7:
            # To a crawler of 127.0.0.1, localhost is another host.
            links += ["../missing", "/moved", f"http://localhost:{self.server.server_port}/away"]
        anchors = "".join(f'<li><a href="{link}">{link}</a>' for link in links)
        return f"<!doctype html><title>Page {number}</title><ul>{anchors}</ul>"

    def answer(self, status: int, headers: dict[str, str], body: str = "") -> None:
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body.encode())


if __name__ == "__main__":
    with ThreadingHTTPServer(("127.0.0.1", PORT), Site) as server:
        print(f"Serving at http://127.0.0.1:{PORT}", flush=True)
        server.serve_forever()
