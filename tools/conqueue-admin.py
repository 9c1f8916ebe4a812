#!/usr/bin/env python3
"""Print the length of each non-empty queue and failed list."""

import argparse
import os
import sys
from pathlib import Path

# From a clone, use the package beside this folder.
sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from conqueue import BaseConfig, Conqueue, ConqueueError


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--url", help="default: CONQUEUE_STORE, CONQUEUE_REDIS_URL or Redis on localhost"
    )
    parser.add_argument("--prefix", default=BaseConfig.PREFIX, help="default: %(default)s")
    arguments = parser.parse_args()
    url = arguments.url or os.environ.get("CONQUEUE_STORE", "")

    class Configuration(BaseConfig):
        STORE = arguments.url
        PREFIX = arguments.prefix
        # This adds no task. SQLite refuses the setting.
        ALLOW_EVICTION = not url.strip().lower().startswith("sqlite:")

    try:
        lengths = Conqueue(Configuration).client().list_lengths()
    except ConqueueError as error:
        sys.exit(f"conqueue-admin: {error}")
    for name, length in lengths.items():
        print(name, length)


if __name__ == "__main__":
    main()
