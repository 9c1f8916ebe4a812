"""The web app. It speaks to conqueue over HTTP alone, as one in any language would."""

import json
import os
import sys
from html import escape
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl

import httpx
from standardwebhooks import Webhook, WebhookVerificationError

HERE = f"http://127.0.0.1:{sys.argv[1]}"
SAMPLE = Path(__file__).resolve().parents[1] / "feeds/samples/garden.xml"
PAGE = """<!doctype html><html lang="en"><meta charset="utf-8"><title>Feeds</title>{refresh}
<body style="font: 1rem/1.5 system-ui; max-width: 40rem; margin: 2rem auto">
<h1>Feeds</h1>
<form method="post" action="/feeds">
<label>A feed's URL <input name="url" type="url" size="45" value="{sample}" required></label>
<button>Fetch</button>
</form>{feeds}"""


class Reader(BaseHTTPRequestHandler):
    server: "Site"

    def do_GET(self) -> None:
        if self.path == "/sample.xml":
            return self.answer(200, SAMPLE.read_text(encoding="utf-8"), "application/rss+xml")
        feeds = dict(self.server.feeds)
        return self.answer(
            200,
            PAGE.format(
                refresh='<meta http-equiv="refresh" content="1">' if None in feeds.values() else "",
                sample=f"{HERE}/sample.xml",
                feeds="".join(
                    f"<h2>{escape(url)}</h2>{shown or '<p>Fetching…'}"
                    for url, shown in feeds.items()
                ),
            ),
        )

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        if self.path == "/done":
            return self.take_callback(body)
        if self.headers.get("Origin", HERE) != HERE:
            return self.answer(403, f"Use the form at {HERE}.")
        return self.submit(dict(parse_qsl(body)).get("url", ""))

    def submit(self, feed_url: str) -> None:
        self.server.feeds[feed_url] = None
        task = {"url": os.environ["FETCHER_URL"], "params": feed_url, "callback": f"{HERE}/done"}
        httpx.post(
            os.environ["QUEUE_URL"],
            data={**task, "retries": 2},
            headers={"Authorization": f"Bearer {os.environ['CONQUEUE_WEB_TOKEN']}"},
            trust_env=False,
        ).raise_for_status()
        self.answer(303, "")

    def take_callback(self, body: str) -> None:
        try:
            Webhook(os.environ["SIGNING_SECRET"]).verify(body, dict(self.headers), json_parse=False)
        except WebhookVerificationError:
            return self.answer(401, "The signature is wrong.")
        fields = dict(parse_qsl(body, keep_blank_values=True))
        if fields["error"]:
            shown = f"<p>Failed: {escape(fields['body'] or fields['error'])}"
        else:
            shown = f"<ul>{''.join(f'<li>{escape(t)}' for t in json.loads(fields['body']))}</ul>"
        self.server.feeds[json.loads(fields["request"])["params"]] = shown
        return self.answer(200, "")

    def answer(self, status: int, text: str, kind: str = "text/html") -> None:
        self.send_response(status)
        self.send_header("Content-Type", f"{kind}; charset=utf-8")
        if status == 303:
            self.send_header("Location", "/")
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *arguments: object) -> None:
        pass


class Site(ThreadingHTTPServer):
    def __init__(self) -> None:
        super().__init__(("127.0.0.1", int(sys.argv[1])), Reader)
        self.feeds: dict[str, str | None] = {}  # each URL's HTML; None while it is being fetched


Site().serve_forever()
