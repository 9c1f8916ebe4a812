"""The one object that everything hangs off."""

import pkgutil
import sys
from collections.abc import Callable
from typing import cast

from conqueue.client.client import Client
from conqueue.lib.config import BaseConfig
from conqueue.lib.settings import read_settings
from conqueue.store.topology import find_topology
from conqueue.worker.worker import Worker


class Conqueue:
    """An application. Making one checks its settings and opens no connection."""

    def __init__(self, config: type[BaseConfig] | BaseConfig = BaseConfig) -> None:
        self.config = config
        self.settings = read_settings(config)
        self._topology = find_topology(self.settings)
        self._client = Client(self._topology)

    def client(self) -> Client:
        return self._client

    def worker(self) -> Worker:
        return Worker(self, self._topology)

    def __reduce__(self) -> tuple[Callable[..., "Conqueue"], tuple[object, ...]]:
        """An app pickles by reference, like a function, so a fresh child finds its own copy."""
        for module_name, module in list(sys.modules.items()):
            for name, value in list(getattr(module, "__dict__", {}).items()):
                if value is self:
                    return _find_app, (f"{module_name}:{name}", self.config)
        return Conqueue, (self.config,)


def _find_app(reference: str, config: type[BaseConfig] | BaseConfig) -> Conqueue:
    try:
        return cast(Conqueue, pkgutil.resolve_name(reference))
    except AttributeError:
        return Conqueue(config)  # it was made under the script's __main__ guard
