"""What an app's client and all of its handles share."""

from dataclasses import dataclass

from conqueue.lib.registry import Registry
from conqueue.store.contract import Store


@dataclass(slots=True)
class Backend:
    """`reconfigure` replaces the store, and handles that were made before then follow it."""

    store: Store
    registry: Registry

    @property
    def has_ended_hook(self) -> bool:
        return bool(self.registry.hooks["task_ended"])
