"""The tasks of a crawler. Each page is a task, and a crawl is a group that grows."""

from contextlib import suppress
from dataclasses import dataclass
from html.parser import HTMLParser

import httpx

from conqueue import Conqueue, GiveUp, Group, Task, current_task

MAX_URL_CHARACTERS = 2000  # `unique` has a limit
TLS = httpx.create_ssl_context()  # once, since making one is slow

app = Conqueue(CONCURRENCY=10, QUEUES={"pages": {"max_running_per_key": 4}})


@dataclass
class Page:
    url: str
    title: str
    links: list[str]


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


@app.task(queue="reports")
def report(crawl_id: str) -> Report:
    """It runs once every page has ended. A group only counts, so the queue names the failures."""
    client = app.client()
    failed = (task.info() for task in client.queue(fetch.queue).tasks("failed"))
    broken = {
        info.meta["url"]: info.errors[-1].message for info in failed if info.group_id == crawl_id
    }
    return Report(client.get_group(crawl_id).stats().succeeded, broken)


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
