"""The web app. It speaks to conqueue over HTTP alone, as one in any language would."""

import json
import os
import sys
from base64 import b64decode
from contextlib import suppress
from html import escape
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl

import httpx
from feed_titles import read_titles
from standardwebhooks import Webhook, WebhookVerificationError

HERE = f"http://127.0.0.1:{sys.argv[1]}"
PAGE = Path(__file__).with_name("index.html")
SAMPLE = Path(__file__).resolve().parents[1] / "feeds/samples/garden.xml"
AWAY = "The task queue is away. This page will catch up when it is back."
ENDED = "Waiting for the callback. If none comes, fetch it again."
LOST = "The task queue no longer has this request. Fetch it again."
STATES = {
    "queued": "Waiting for a worker.",
    "running": "Fetching…",
    "scheduled": "That did not work. It will be tried again.",
}


class Reader(BaseHTTPRequestHandler):
    server: "Site"

    def do_GET(self) -> None:
        if self.path == "/feeds":
            return self.answer(200, self.server.list_feeds())
        if self.path == "/sample.xml":
            return self.answer(200, SAMPLE.read_text(encoding="utf-8"), "application/rss+xml")
        return self.answer(200, PAGE.read_text(encoding="utf-8"))

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        if self.path == "/done":
            return self.take_callback(body)
        if self.headers.get("Origin", HERE) != HERE:
            return self.answer(403, f"Use the form at {HERE}.")
        return self.submit(dict(parse_qsl(body)).get("url", ""))

    def submit(self, feed_url: str) -> None:
        task = {"url": os.environ["FETCHER_URL"], "params": feed_url, "callback": f"{HERE}/done"}
        try:
            added = self.server.queue.post("/", data={**task, "retries": 2}).raise_for_status()
        except httpx.HTTPError:
            return self.answer(503, "The task queue was away, so that was not fetched. Try again.")
        self.server.task_ids[feed_url] = added.json()["id"]
        return self.answer(202, "")

    def take_callback(self, body: str) -> None:
        try:
            Webhook(os.environ["SIGNING_SECRET"]).verify(body, dict(self.headers), json_parse=False)
        except WebhookVerificationError:
            return self.answer(401, "The signature is wrong.")
        fields = dict(parse_qsl(body, keep_blank_values=True))
        self.server.outcomes[fields["task"]] = show_outcome(fields)
        return self.answer(200, "")

    def answer(self, status: int, text: str, kind: str = "text/html") -> None:
        with suppress(ConnectionError):  # the browser has left
            self.send_response(status)
            self.send_header("Content-Type", f"{kind}; charset=utf-8")
            self.end_headers()
            self.wfile.write(text.encode())

    def log_message(self, *arguments: object) -> None:
        pass


def show_outcome(fields: dict[str, str]) -> str:
    if fields["error"]:
        return f"<p>Failed: {escape(fields['body'] or fields['error'])}"
    is_text = fields["body_encoding"] == "utf-8"
    document = fields["body"].encode() if is_text else b64decode(fields["body"])
    try:
        titles = read_titles(document, json.loads(fields["headers"]).get("content-type", ""))
    except (ValueError, OverflowError):  # for an entity that is no character, such as &#xD800;
        return "<p>Failed: That feed is not valid XML."
    if titles:
        return f"<ul>{''.join(f'<li>{escape(title)}' for title in titles)}</ul>"
    return "<p>Failed: That has no feed entries."


class Site(ThreadingHTTPServer):
    def __init__(self) -> None:
        super().__init__(("127.0.0.1", int(sys.argv[1])), Reader)
        self.task_ids: dict[str, str] = {}  # by the feed's URL
        self.outcomes: dict[str, str] = {}  # as HTML, by the task's id
        self.queue = httpx.Client(
            base_url=os.environ["QUEUE_URL"],
            headers={"Authorization": f"Bearer {os.environ['CONQUEUE_WEB_TOKEN']}"},
            trust_env=False,
        )

    def list_feeds(self) -> str:
        """The newest comes first. An outage delays a callback, so ask about those that are due."""
        task_ids = dict(self.task_ids)
        shown = dict(self.outcomes)
        with suppress(httpx.HTTPError):  # the rest are shown as waiting for the queue
            for task_id in task_ids.values():
                shown[task_id] = shown.get(task_id) or f"<p>{self.ask_state(task_id)}"
        return "".join(
            f"<section><h2>{escape(url)}</h2>{shown.get(task_id, f'<p>{AWAY}')}</section>"
            for url, task_id in reversed(task_ids.items())
        )

    def ask_state(self, task_id: str) -> str:
        answer = self.queue.get(f"/api/tasks/{task_id}")
        if answer.status_code == 404:
            return LOST
        return STATES.get(answer.raise_for_status().json()["status"], ENDED)


Site().serve_forever()
