"""SQLite with fewer parts, as a user's own store might be."""

import dataclasses
import os

from conqueue.store.sqlite.store import SqliteStore

PATH_VARIABLE, PARTS_VARIABLE = "NARROW_PATH", "NARROW_PARTS"


class NarrowStore(SqliteStore):
    def __init__(self, settings):
        url = f"sqlite:///{os.environ[PATH_VARIABLE]}"
        super().__init__(dataclasses.replace(settings, store=url))
        self.settings = settings
        self.parts = frozenset(os.environ.get(PARTS_VARIABLE, "").split())
