"""The tasks of a crawler. Each page is a task, and a crawl is a group that grows."""

import os
import shutil
import sqlite3
import sys
from contextlib import closing, suppress
from dataclasses import astuple, dataclass
from html.parser import HTMLParser
from pathlib import Path

import httpx

from conqueue import Conqueue, GiveUp, Group, Task, current_task

DATABASE = "db.sqlite3"  # in the worker's folder
MAX_URL_CHARACTERS = 2000  # `unique` has a limit
TLS = httpx.create_ssl_context()  # once, since making one is slow


def choose_store() -> str | None:
    """None leaves it to the environment, or else to Redis on localhost."""
    named = os.environ.get("CONQUEUE_STORE") or os.environ.get("CONQUEUE_REDIS_URL")
    if named or shutil.which("redis-server") or shutil.which("valkey-server"):
        return None
    path = Path(__file__).resolve().with_name("tasks.db")
    print(f"No Redis is on PATH, so tasks are kept in the SQLite file {path}", file=sys.stderr)
    return f"sqlite:///{path}"


app = Conqueue(STORE=choose_store(), CONCURRENCY=10, QUEUES={"pages": {"max_running_per_key": 4}})


@dataclass
class Page:
    url: str
    title: str
    links: list[str]


@dataclass
class Row:
    crawl_id: str
    url: str
    title: str


@dataclass
class Report:
    fetched: int
    broken: dict[str, str]  # the error for each URL


def start_crawl(url: str) -> Task[Report]:
    with app.client().group() as crawl:
        add_page(crawl, normalise(httpx.URL(url)))
        return report.options(depends_on=[crawl], allow_failure=True).enqueue(crawl.id)


def add_page(crawl: Group, url: str) -> None:
    """The group remembers each `unique` string, so adding a URL again does nothing."""
    fetch.options(group=crawl, key=host_of(url), unique=url, meta={"url": url}).enqueue(url)


@app.task(queue="pages", retries=3, timeout=60)
def fetch(url: str) -> None:
    me = current_task()
    page = me.step("download", download, url)  # a crash below does not download it again
    for link in page.links:
        if host_of(link) == host_of(url):
            add_page(me.group, link)
    # As a member of the group, the row holds back the report until it is saved.
    save.options(group=me.group, meta={"url": url}).enqueue(Row(me.group.id, url, page.title))


@app.batch(queue="rows", size=100, wait=0.5, retries=3)
def save(rows: list[Row]) -> None:
    """One transaction for them all. After a crash a row may come again, and replaces itself."""
    with closing(open_database()) as database, database:
        database.executemany("REPLACE INTO pages VALUES (?, ?, ?)", map(astuple, rows))
    print(f"Saved {len(rows)} rows")


@app.task(queue="reports")
def report(crawl_id: str) -> Report:
    """It runs after every page and row. A group only counts, so the queues name the failures."""
    queues = map(app.client().queue, (fetch.queue, save.queue))
    failed = (task.info() for queue in queues for task in queue.tasks("failed"))
    broken = {
        info.meta["url"]: info.errors[-1].message for info in failed if info.group_id == crawl_id
    }
    with closing(open_database()) as database:
        query = "SELECT count(*) FROM pages WHERE crawl_id = ?"
        return Report(database.execute(query, [crawl_id]).fetchone()[0], broken)


def open_database() -> sqlite3.Connection:
    """For one call, since a connection belongs to its thread and must not cross a fork."""
    database = sqlite3.connect(DATABASE, timeout=30)
    database.execute(
        "CREATE TABLE IF NOT EXISTS pages "
        "(crawl_id TEXT, url TEXT, title TEXT, PRIMARY KEY (crawl_id, url))"
    )
    return database


def download(url: str) -> Page:
    answer = httpx.get(url, verify=TLS)
    if answer.is_client_error and answer.status_code not in (408, 429):
        raise GiveUp(f"{answer.status_code} {answer.reason_phrase}")
    if answer.is_error:
        raise ConnectionError(f"{answer.status_code} {answer.reason_phrase}")
    parser = PageParser()
    if answer.has_redirect_location:  # treated as a link, since its target may be known or off-site
        parser.targets.append(answer.headers["Location"])
    elif "html" in answer.headers.get("Content-Type", ""):
        parser.feed(answer.text)
    return Page(url, parser.title, links_from(answer.url, parser.targets))


def links_from(base: httpx.URL, targets: list[str]) -> list[str]:
    links = set()
    for target in targets:
        with suppress(httpx.InvalidURL, ValueError):
            link = base.join(target.strip())
            if link.scheme in ("http", "https") and len(str(link)) <= MAX_URL_CHARACTERS:
                links.add(normalise(link))
    return sorted(links)


def normalise(url: httpx.URL) -> str:
    """One spelling for each page: no fragment, and "/" for an empty path."""
    return str(url.copy_with(raw_path=url.raw_path, fragment=None))


def host_of(url: str) -> str:
    return httpx.URL(url).netloc.decode()


class PageParser(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.title = ""
        self.targets: list[str] = []

    def handle_starttag(self, tag: str, attributes: list[tuple[str, str | None]]) -> None:
        if tag == "a" and (target := dict(attributes).get("href")):
            self.targets.append(target)

    def handle_data(self, text: str) -> None:
        if self.lasttag == "title" and not self.title:
            self.title = text.strip()
