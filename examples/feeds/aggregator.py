"""The tasks of a feed aggregator. digest.py runs them; test_aggregator.py tests them."""

import asyncio
import os
import shutil
import sys
from dataclasses import dataclass
from datetime import UTC, datetime
from io import BytesIO
from pathlib import Path
from typing import ClassVar
from urllib.parse import urlsplit

import feedparser
import httpx

from conqueue import (
    BaseConfig,
    Conqueue,
    GiveUp,
    Later,
    Task,
    TaskFailed,
    current_task,
    retry_after_seconds,
)

SAMPLES = Path(__file__).resolve().with_name("samples")
TLS = httpx.create_ssl_context()  # once, since making one blocks the event loop


def choose_store() -> str | None:
    """None leaves it to the environment, or else to Redis on localhost."""
    named = os.environ.get("CONQUEUE_STORE") or os.environ.get("CONQUEUE_REDIS_URL")
    if named or shutil.which("redis-server") or shutil.which("valkey-server"):
        return None
    path = Path(__file__).resolve().with_name("tasks.db")
    print(f"No Redis is on PATH, so tasks are kept in the SQLite file {path}", file=sys.stderr)
    return f"sqlite:///{path}"


class Configuration(BaseConfig):
    STORE = choose_store()
    POOLSIZE_PER_WORKER = 2
    CONCURRENCY = 50
    QUEUES: ClassVar = {"feeds": {"max_running_per_key": 2}}  # a feed's key is its host


app = Conqueue(Configuration)


@dataclass
class Entry:
    title: str
    link: str
    published: datetime | None


@dataclass
class Digest:
    entries: list[Entry]
    problems: list[str]


def start_round(urls: list[str]) -> Task[Digest]:
    """A feed that is still being fetched for an earlier round is not fetched twice."""
    feeds = [
        fetch.options(key=urlsplit(url).hostname, unique=url, meta={"url": url}).enqueue(url)
        for url in urls
    ]
    return build_digest.options(depends_on=feeds, allow_failure=True).enqueue()


@app.task(queue="feeds", retries=3, backoff=(0.5, 10), timeout=30)
async def fetch(url: str) -> list[Entry]:
    # Given a string, feedparser would treat an answer that looks like a path as a file to read.
    feed = await asyncio.to_thread(feedparser.parse, BytesIO(await download(url)))
    if not feed.get("version"):
        raise GiveUp("This is not an RSS or Atom feed.")
    return [read_entry(item) for item in feed.entries if item.get("link")]


@app.task(queue="digests")
def build_digest() -> Digest:
    """The newest first, and each link once. A dead feed is named, and stays listed as failed."""
    by_link: dict[str, Entry] = {}
    problems = []
    for feed in current_task().dependencies():
        try:
            for entry in feed.result():
                by_link.setdefault(entry.link, entry)
        except TaskFailed as failure:
            problems.append(f"{feed.info().meta['url']}: {failure.error or failure.status}")
    undated = datetime.min.replace(tzinfo=UTC)
    entries = sorted(by_link.values(), key=lambda entry: entry.published or undated, reverse=True)
    return Digest(entries, problems)


async def download(url: str) -> bytes:
    if url.startswith("sample:"):
        return (SAMPLES / Path(url.removeprefix("sample:")).name).read_bytes()
    try:
        async with httpx.AsyncClient(follow_redirects=True, verify=TLS) as client:
            answer = await client.get(url)
    except (httpx.UnsupportedProtocol, httpx.InvalidURL) as error:
        raise GiveUp(str(error)) from None
    wait = retry_after_seconds(answer.headers.get("Retry-After"))
    if answer.status_code in (429, 503) and wait and current_task().attempt < 10:
        raise Later(wait, whole_key=True)
    if answer.is_client_error and answer.status_code not in (408, 429):
        raise GiveUp(f"{answer.status_code} {answer.reason_phrase}")
    if answer.is_error:
        raise ConnectionError(f"{answer.status_code} {answer.reason_phrase}")
    return answer.content


def read_entry(item: feedparser.FeedParserDict) -> Entry:
    when = item.get("published_parsed") or item.get("updated_parsed")
    published = datetime(*when[:6], tzinfo=UTC) if when else None
    return Entry(item.get("title", item.link), item.link, published)
