#!/usr/bin/env python3
"""Print the length of each non-empty queue and failed list."""

import argparse
import sys
from pathlib import Path

# From a clone, use the package beside this folder.
sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from conqueue import BaseConfig, Conqueue, ConqueueError


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--url", help="default: CONQUEUE_REDIS_URL, else redis://localhost:6379/0")
    parser.add_argument("--prefix", default=BaseConfig.PREFIX, help="default: %(default)s")
    arguments = parser.parse_args()

    class Configuration(BaseConfig):
        REDIS_URL = arguments.url
        PREFIX = arguments.prefix
        ALLOW_EVICTION = True  # this adds no task

    try:
        lengths = Conqueue(Configuration).client().list_lengths()
    except ConqueueError as error:
        sys.exit(f"conqueue-admin: {error}")
    for name, length in lengths.items():
        print(name, length)


if __name__ == "__main__":
    main()
