"""Makes the store that the settings name."""

from conqueue.lib.exceptions import ConfigError
from conqueue.lib.settings import Settings
from conqueue.store.contract import Store
from conqueue.store.parts import guard
from conqueue.store.redis.store import RedisStore


def open_store(settings: Settings) -> Store:
    """It opens no connection. Raises ConfigError if the store's address or an option is wrong."""
    named = settings.store
    if isinstance(named, type):
        return _open_own(named, settings)
    if named and named.lower().startswith("sqlite:"):
        from conqueue.store.sqlite.store import SqliteStore

        return SqliteStore(settings)
    return RedisStore(settings)


def _open_own(cls: type, settings: Settings) -> Store:
    if not issubclass(cls, Store):
        raise ConfigError(f"STORE is {cls.__name__}; make it a subclass of conqueue.store.Store.")
    if missing := ", ".join(sorted(cls.__abstractmethods__)):
        raise ConfigError(f"The store {cls.__name__} must still define: {missing}.")
    guard(store := cls(settings))
    return store
