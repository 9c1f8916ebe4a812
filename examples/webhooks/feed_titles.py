"""Reads the titles of a feed's entries."""

import re
from html import unescape
from io import BytesIO

import feedparser


def read_titles(document: bytes, content_type: str) -> list[str]:
    """It takes bytes, since a feed may name its encoding in either argument."""
    # feedparser would take anything but a file for a path or a URL to open.
    feed = feedparser.parse(BytesIO(document), response_headers={"content-type": content_type})
    return [_as_text(entry.get("title_detail")) or "(no title)" for entry in feed.entries]


def _as_text(title: feedparser.FeedParserDict | None) -> str:
    if title and "html" in title.type:
        return unescape(re.sub(r"<[^>]*>", "", title.value))
    return title.value if title else ""
