"""conqueue's side of the demo: no handlers, only who may be called and how to sign."""

import os
from urllib.parse import urlsplit

from conqueue import BaseConfig


class Configuration(BaseConfig):
    POOLSIZE_PER_WORKER = 1
    CONCURRENCY = 20
    HTTP_ALLOWED_HOSTS = tuple(
        urlsplit(os.environ[name]).netloc for name in ("FETCHER_URL", "READER_URL")
    )
    HTTP_SIGNING_SECRET = os.environ["SIGNING_SECRET"]
