"""Start a crawl, wait for its report and print it. A worker does the fetching."""

import argparse
import sys

from crawler import start_crawl

from conqueue import ConqueueError


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url", help="the first page; links to other hosts are not followed")
    url = parser.parse_args().url
    if not url.startswith(("http://", "https://")):
        parser.error(f"{url!r} must start with http:// or https://")

    report = start_crawl(url).result()
    print(f"Fetched: {report.fetched}. Broken: {len(report.broken)}.")
    for link, error in sorted(report.broken.items()):
        print(f"{link}: {error!r}")


if __name__ == "__main__":
    try:
        main()
    except ConqueueError as error:
        sys.exit(str(error))
